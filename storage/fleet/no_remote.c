/* In place of remote.c, in a build without HTTP. */
#include "common/error.h"
#include "storage/fleet/remote.h"

int remote_new(const Config *config, int credentials_fd, int ca_fd, Remote **ret, GError **error) {
    return fail(error, ENOSYS, "this program was built without HTTP, and cannot reach a fleet");
}
