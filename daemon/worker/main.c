/* profd-worker ROLE [MEBIBYTES]: parses users' files, on descriptors that it is handed. */
#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "common/helper.h"
#include "common/log.h"
#include "common/sandbox.h"
#include "daemon/symbols/names_worker.h"
#include "daemon/unwind/rules_worker.h"

enum { DEFAULT_CAP_MEBIBYTES = 256, MAX_REQUEST = 64 << 20, OWN_MAPPING_THRESHOLD = 128 << 10 };

static const struct {
    const char *name;
    int (*serve)(Channel *channel);
} roles[] = {
    {"names", names_serve},
    {"rules", rules_serve},
};

/* RLIMIT_DATA counts the heap but not the files, which are mapped read-only and can be evicted. */
static void cap_memory(uint64_t mebibytes) {
#ifndef __SANITIZE_ADDRESS__ /* Its shadow memory would count. */
    rlim_t bytes = mebibytes << 20;
    setrlimit(RLIMIT_DATA, &(struct rlimit){bytes, bytes});
#endif
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    /* Unless it is set, the threshold rises, and large buffers stay in the heap once freed. */
    mallopt(M_MMAP_THRESHOLD, OWN_MAPPING_THRESHOLD);
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc >= 2 && i < G_N_ELEMENTS(roles); i++) {
        if (!g_str_equal(argv[1], roles[i].name))
            continue;
        cap_memory(argc > 2 ? g_ascii_strtoull(argv[2], NULL, 10) : DEFAULT_CAP_MEBIBYTES);
        int r = sandbox_enter("");
        if (r < 0) {
            log_error("cannot enter the sandbox: %s", g_strerror(-r));
            return EXIT_FAILURE;
        }
        g_autoptr(Channel) channel = channel_new(HELPER_CHANNEL_FD, MAX_REQUEST);
        return roles[i].serve(channel) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    log_error("this program is started by profd");
    return EXIT_FAILURE;
}
