/* The request that the names worker is serving: its image, its limits, and the way to get files. */
#pragma once

#include "common/channel.h"
#include "daemon/symbols/elf_file.h"
#include "daemon/symbols/names_protocol.h"

typedef struct {
    Channel *channel;
    NamesRequest request;
    const char *path, *build_id;
    uint32_t code_stamp;
    bool is_kernel;
    bool has_room;   /* To index more than was asked for. */
    int64_t started; /* CPU time. */
    NamesStage stage;
} Inquiry;

/* Where a file came from, so that it can be asked for again and recognised. */
typedef struct {
    NamesWant want;
    char *text;
    char *identity; /* Of the opened file, and of its contents so far as its size and time tell. */
} FileOrigin;

void file_origin_clear(FileOrigin *origin);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FileOrigin, file_origin_clear)
/* Whether it is from a place that profiled programs cannot write. */
bool file_origin_is_trusted(const FileOrigin *origin);

/* Returns NULL to accept the file, or why not, to be freed. */
typedef char *(*FileCheck)(const ElfFile *file, const void *userdata);

/* The first file of that kind that passes. -ENOENT if there is none; -ENOEXEC if it is not ELF.
 * `check` and `ret_origin` may be NULL. */
int inquiry_open(Inquiry *inquiry, WantKind kind, const char *text, FileCheck check,
                 const void *userdata, ElfFile **ret, FileOrigin *ret_origin);
/* NULL if the file is gone or has changed. */
ElfFile *inquiry_reopen(Inquiry *inquiry, const FileOrigin *origin);
/* Says why the files that were taken are of no use after all. */
void inquiry_refuse(Inquiry *inquiry, const char *reason);

/* False if the request does not go that far. */
bool inquiry_enter(Inquiry *inquiry, NamesStage stage);
bool inquiry_is_out_of_time(const Inquiry *inquiry);

/* A FileCheck whose userdata is the build ID that the file must have. */
char *check_build_id(const ElfFile *file, const void *build_id);
/* A build ID is only a claim: anyone can link with that of libc. A stamp of 0 passes any file. */
char *check_code(const ElfFile *file, uint32_t code_stamp);
