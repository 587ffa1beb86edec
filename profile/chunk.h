/* A chunk: everything sampled in one span of time, complete in itself. The sampler and importers
 * build chunks, the keeper adds names to them, and the store takes them in.
 *
 * Rows refer to each other by their numbers in the chunk's tables, and to text by StringId. Text is
 * bytes as the profiled program gave them, not necessarily UTF-8. */
#pragma once

#include <glib.h>

#include "common/string_pool.h"
#include "common/table.h"

/* No chunk of the sampler's spans a multiple of this, counted from the epoch. */
#define CHUNK_BUCKET_SECONDS 10
#define CHUNK_MAX_DEPTH 4096 /* User frames; kernel frames come on top. */
#define CHUNK_NO_NODE TABLE_NONE
#define CHUNK_NO_CPU UINT16_MAX
#define CHUNK_NO_UID UINT32_MAX

/* The numbers of these enumerations are stored: add only at their ends. */
typedef enum {
    IMAGE_NATIVE,
    IMAGE_KERNEL,      /* The kernel, a module or a BPF program. */
    IMAGE_JIT,         /* Executable memory with no file. */
    IMAGE_INTERPRETED, /* Named by the sampler. */
    IMAGE_IMPORTED,    /* Known only by the names that came with it. */
    N_IMAGE_KINDS,
} ImageKind;

typedef enum {
    STACK_WHOLE,
    STACK_KERNEL_ONLY, /* There was no user stack to take. */
    STACK_CUT_SIZE_LIMIT,
    STACK_CUT_DEPTH_LIMIT,
    STACK_CUT_UNREADABLE,
    STACK_CUT_NO_UNWIND_INFO,
    STACK_CUT_FILE_GONE,
    STACK_CUT_BAD_FILE,
    STACK_CUT_RULES_LATE,
    STACK_CUT_NO_MAPPING,
    STACK_CUT_JIT,
    STACK_CUT_FOREIGN_ABI,
    STACK_CUT_SWITCHED_STACK,
    STACK_CUT_BAD_FRAME,
    STACK_CUT_NOT_SAMPLED, /* The event was counted, but its stack was not taken. */
    STACK_CUT_IMPORTED,
    N_STACK_ENDS,
} StackEnd;

typedef enum {
    NAMING_PENDING,    /* Not looked up in this chunk; the store may know it already. */
    NAMING_NO_FILE,    /* The binary could not be opened. */
    NAMING_BAD_FILE,   /* It is damaged, or past the worker's limits. */
    NAMING_HIDDEN,     /* The kernel does not show its addresses. */
    NAMING_STRIPPED,   /* No symbol covers the address. */
    NAMING_SYMBOL,     /* A name without lines or inlined calls. */
    NAMING_DEBUG_INFO, /* The best there is: a later value always replaces an earlier one. */
    N_NAMINGS,
} Naming;

typedef enum { UNIT_NANOSECONDS, UNIT_COUNT, N_EVENT_UNITS } EventUnit;

/* From the sampler, the kernel is one image with this key and its offsets are addresses; the keeper
 * moves those frames to their real images, so that no kernel address is stored. */
#define IMAGE_KEY_KERNEL_ADDRESSES 0

typedef struct {
    uint64_t
        key; /* Identifies the opened file, across restarts; never made from a build ID alone. */
    uint32_t kind;
    StringId path;       /* As its process saw it; "[vdso]" for that. */
    StringId build_id;   /* Lower-case hexadecimal. */
    uint32_t code_stamp; /* Of where its code lies, to tell its debug file by; 0 if unknown. */
} ChunkImage;

/* One function's part in a frame. */
typedef struct {
    StringId name;    /* Demangled, without parameters. */
    StringId full;    /* Demangled with parameters; empty if the same as `name`. */
    StringId linkage; /* Mangled; empty if the same as `name`. */
    StringId file;
    uint32_t line;
    uint32_t start_line;
} ChunkSource;

typedef struct {
    uint64_t offset; /* In the file; for a caller, the return address minus one. */
    uint32_t image;
    uint32_t naming;
    uint64_t function_offset; /* Where its function starts: an unnamed frame is file+0xTHIS. */
    uint32_t first_source;    /* The real function first, then those inlined into it. */
    uint32_t n_sources;       /* 0 for an unnamed frame. */
} ChunkFrame;

typedef struct {
    uint32_t parent; /* The caller: a lower number, or CHUNK_NO_NODE. */
    uint32_t frame;
} ChunkNode;

typedef struct {
    uint64_t key;    /* Identifies (boot, PID, start time, exec). */
    int64_t started; /* When it began or last called exec, since the epoch; 0 if unknown. */
    uint32_t pid;    /* 0 is the idle task: the keeper keeps only its interrupt work. */
    uint32_t uid;
    StringId comm, exe, build_id, user, unit;
    StringId container_id, container_name, pod, pod_namespace;
} ChunkProcess;

typedef struct {
    StringId name; /* "cpu-clock" is CPU time. The first event is the default for queries. */
    uint32_t unit;
    uint64_t period; /* The weight of one sample at this chunk's rate; 1 for occurrences. */
    uint64_t lost_weight;
    /* What the kernel itself counted for the sampled processes, or 0 if that is unknown. */
    uint64_t kernel_weight;
} ChunkEvent;

typedef struct {
    uint32_t process;
    uint32_t node; /* The leaf, or CHUNK_NO_NODE for a stack with no frames. */
    StringId thread;
    uint32_t tid; /* 0, and the CPU CHUNK_NO_CPU, except in recordings. */
    uint16_t cpu;
    uint8_t event;
    uint8_t end; /* A StackEnd. The outermost frame of a cut stack is where unwinding stopped. */
    uint32_t count;
    uint64_t weight;
} ChunkSample;

/* Why a chunk was not sampled at the usual rate. The rate is one throughout a chunk. */
typedef enum {
    RATE_USUAL,
    RATE_BURST,  /* Faster, since CPU use or pressure jumped. */
    RATE_SLOWED, /* Slower, to stay within the CPU budget. */
    N_RATE_KINDS,
} RateKind;

typedef struct {
    int64_t start, end; /* Since the epoch. The length is true even if the clock was stepped. */
    uint64_t boot_key;  /* With `uptime`, identifies the chunk; 0 for imported ones. */
    int64_t uptime;     /* CLOCK_BOOTTIME at the end. */
    uint32_t n_cpus;
    uint32_t lost_records; /* Mapping and process records that the kernel dropped. */
    uint32_t rate_kind;
    uint32_t sheddings; /* Times that caches were emptied to stay within the memory budget. */
} ChunkSpan;

typedef struct {
    ChunkSpan span;
    StringPool *strings;
    Table images, frames, nodes, processes, events, samples;
    GArray *sources;
} Chunk;

Chunk *chunk_new(void);
void chunk_free(Chunk *chunk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Chunk, chunk_free)

#define chunk_image(chunk, number) table_at(&(chunk)->images, ChunkImage, number)
#define chunk_frame(chunk, number) table_at(&(chunk)->frames, ChunkFrame, number)
#define chunk_node(chunk, number) table_at(&(chunk)->nodes, ChunkNode, number)
#define chunk_process(chunk, number) table_at(&(chunk)->processes, ChunkProcess, number)
#define chunk_event(chunk, number) table_at(&(chunk)->events, ChunkEvent, number)
#define chunk_sample(chunk, number) table_at(&(chunk)->samples, ChunkSample, number)
#define chunk_source(chunk, number) (&g_array_index((chunk)->sources, ChunkSource, number))
#define chunk_text(chunk, id) string_pool_get((chunk)->strings, id)
#define chunk_add_text(chunk, text) string_pool_add((chunk)->strings, text)

/* Each gives the number of the row with that key, which it adds if it is new. Images, processes and
 * events are added with table_intern(). */
uint32_t chunk_add_frame(Chunk *chunk, uint32_t image, uint64_t offset);
uint32_t chunk_add_node(Chunk *chunk, uint32_t parent, uint32_t frame);
/* Adds the count and weight to those of an equal sample. */
void chunk_add_sample(Chunk *chunk, const ChunkSample *sample);

void chunk_name_frame(Chunk *chunk, uint32_t frame, Naming naming, uint64_t function_offset,
                      const ChunkSource *sources, uint32_t n_sources);

/* The REASON of "[truncated: REASON]", or NULL for a stack that is not cut. */
const char *stack_end_reason(StackEnd end);

/* For another process of the same build. Decoding checks every reference: -EBADMSG. */
GBytes *chunk_encode(const Chunk *chunk);
int chunk_decode(const void *data, size_t size, Chunk **ret);
