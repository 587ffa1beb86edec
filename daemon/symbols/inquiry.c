#include "daemon/symbols/inquiry.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "common/clock.h"

enum { MAX_ATTEMPTS = 256 };

void file_origin_clear(FileOrigin *origin) {
    g_clear_pointer(&origin->text, g_free);
    g_clear_pointer(&origin->identity, g_free);
}

bool file_origin_is_trusted(const FileOrigin *origin) {
    return origin->want.kind != WANT_IMAGE && origin->want.kind != WANT_BESIDE_IMAGE;
}

static int want_file(Inquiry *inquiry, NamesWant want, const char *text, ElfFile **ret,
                     char **ret_identity) {
    g_autoptr(GString) bytes = g_string_new_len((const char *)&want, sizeof(want));
    g_string_append(bytes, text);
    Message answer;
    if (channel_send(inquiry->channel, (Message){NAMES_WANT, 0, bytes->str, bytes->len, -1}) < 0 ||
        channel_receive(inquiry->channel, -1, &answer) <= 0 || answer.fd < 0)
        return -ENOENT;
    struct stat status = {0};
    fstat(answer.fd, &status);
    *ret_identity = g_strdup_printf(
        "%" PRIx64 ":%" PRIx64 ":%" PRIx64 ":%" PRIx64, (uint64_t)status.st_dev,
        (uint64_t)status.st_ino, (uint64_t)status.st_size,
        (uint64_t)status.st_mtim.tv_sec * SECOND + (uint64_t)status.st_mtim.tv_nsec);
    return elf_file_open(answer.fd, ret);
}

int inquiry_open(Inquiry *inquiry, WantKind kind, const char *text, FileCheck check,
                 const void *userdata, ElfFile **ret, FileOrigin *ret_origin) {
    int failure = -ENOENT;
    for (NamesWant want = {kind, 0}; want.attempt < MAX_ATTEMPTS; want.attempt++) {
        g_autoptr(ElfFile) file = NULL;
        g_autofree char *identity = NULL;
        int r = want_file(inquiry, want, text, &file, &identity);
        if (r == -ENOENT)
            break;
        g_autofree char *reason = NULL;
        if (r < 0) {
            failure = r;
            reason = g_strdup("it is not an ELF file");
        } else if (check) {
            reason = check(file, userdata);
        }
        if (reason) {
            channel_send(inquiry->channel, (Message){NAMES_REFUSED, 1, reason, strlen(reason), -1});
            continue;
        }
        *ret = g_steal_pointer(&file);
        if (ret_origin)
            *ret_origin = (FileOrigin){want, g_strdup(text), g_steal_pointer(&identity)};
        return 0;
    }
    return failure;
}

ElfFile *inquiry_reopen(Inquiry *inquiry, const FileOrigin *origin) {
    g_autoptr(ElfFile) file = NULL;
    g_autofree char *identity = NULL;
    int r = want_file(inquiry, origin->want, origin->text, &file, &identity);
    return r >= 0 && g_str_equal(identity, origin->identity) ? g_steal_pointer(&file) : NULL;
}

void inquiry_refuse(Inquiry *inquiry, const char *reason) {
    channel_send(inquiry->channel, (Message){NAMES_REFUSED, 0, reason, strlen(reason), -1});
}

bool inquiry_enter(Inquiry *inquiry, NamesStage stage) {
    if (stage > inquiry->request.last_stage)
        return false;
    if (stage > inquiry->stage) {
        inquiry->stage = stage;
        channel_send(inquiry->channel, (Message){NAMES_STAGE, stage, NULL, 0, -1});
    }
    return true;
}

bool inquiry_is_out_of_time(const Inquiry *inquiry) {
    return clock_now(CLOCK_THREAD_CPUTIME_ID) - inquiry->started > inquiry->request.time_budget;
}

char *check_build_id(const ElfFile *file, const void *build_id) {
    const char *found = elf_file_build_id(file), *wanted = build_id;
    if (g_str_equal(found, wanted))
        return NULL;
    return g_strdup_printf("its build ID is %s, not %s", *found ? found : "(none)",
                           *wanted ? wanted : "(none)");
}

char *check_code(const ElfFile *file, uint32_t code_stamp) {
    return code_stamp && code_stamp != elf_file_code_stamp(file)
               ? g_strdup("it has the same build ID but describes other code")
               : NULL;
}
