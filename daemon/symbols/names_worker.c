#include "daemon/symbols/names_worker.h"

#include <errno.h>

int names_serve(Channel *channel) {
    return -ENOSYS;
}
