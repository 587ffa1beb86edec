#include "daemon/bucket.h"

#include <unistd.h>
#include <xxhash.h>

Bucket *bucket_new(uint64_t number, bool keeps_threads) {
    Bucket *bucket = g_new(Bucket, 1);
    *bucket = (Bucket){.number = number,
                       .chunk = chunk_new(),
                       .keeps_threads = keeps_threads,
                       .identities = TABLE_SET_OF(Identity),
                       .samples = TABLE_OF(ChunkSample, count)};
    return bucket;
}

Bucket *bucket_after(const Bucket *last) {
    Bucket *bucket = bucket_new(last->number + 1, last->keeps_threads);
    table_reserve(&bucket->chunk->frames, last->chunk->frames.length);
    table_reserve(&bucket->chunk->nodes, last->chunk->nodes.length);
    return bucket;
}

void bucket_free(Bucket *bucket) {
    for (uint32_t i = 0; i < bucket->identities.length; i++) {
        const Identity *identity = table_at(&bucket->identities, Identity, i);
        process_unref(identity->process);
        attribution_unref(identity->attribution);
    }
    table_clear(&bucket->identities);
    table_clear(&bucket->samples);
    chunk_free(bucket->chunk);
    g_free(bucket);
}

uint32_t bucket_identify(Bucket *bucket, Process *process) {
    Identity identity = {process, process->attribution, "", process->uid};
    g_strlcpy(identity.comm, process->comm, COMM_SIZE);
    uint32_t n_before = bucket->identities.length;
    uint32_t number = table_intern(&bucket->identities, &identity);
    if (number == n_before) {
        process_ref(process);
        if (process->attribution)
            attribution_ref(process->attribution);
    }
    return number;
}

static uint32_t image_of(Bucket *bucket, File *file) {
    if (file->bucket == bucket->number && file->bucket_image != TABLE_NONE)
        return file->bucket_image;
    Chunk *chunk = bucket->chunk;
    ChunkImage image = {.key = file->key,
                        .kind = file->state == FILE_GENERATED ? IMAGE_JIT : IMAGE_NATIVE,
                        .path = chunk_add_text(chunk, file->id.path),
                        .build_id = chunk_add_text(chunk, file->build_id),
                        .code_stamp = file->code_stamp};
    uint32_t number = table_intern(&chunk->images, &image);
    if (file->bucket <= bucket->number) {
        file->bucket = bucket->number;
        file->bucket_image = number;
    }
    return number;
}

static uint32_t add_stack(Bucket *bucket, const Walk *walk) {
    Chunk *chunk = bucket->chunk;
    uint32_t node = CHUNK_NO_NODE;
    /* Otherwise these would miss the cache one after another. */
    for (unsigned i = 0; i < walk->frames->len; i++)
        __builtin_prefetch(g_array_index(walk->frames, UserFrame, i).named);
    for (unsigned i = walk->frames->len; i-- > 0;) {
        const UserFrame *user = &g_array_index(walk->frames, UserFrame, i);
        if (user->named) {
            node = chunk_add_node(chunk, node, named_frame_add_to(user->named, chunk));
            continue;
        }
        uint32_t frame = chunk_add_frame(chunk, image_of(bucket, user->file), user->offset);
        if (user->file->state == FILE_GENERATED)
            chunk_frame(chunk, frame)->naming = NAMING_STRIPPED;
        node = chunk_add_node(chunk, node, frame);
    }
    const Sample *sample = &walk->sample;
    if (sample->n_kernel_frames == 0)
        return node;
    uint32_t kernel = table_intern(
        &chunk->images, &(ChunkImage){.key = IMAGE_KEY_KERNEL_ADDRESSES, .kind = IMAGE_KERNEL});
    for (unsigned i = sample->n_kernel_frames; i-- > 0;)
        node = chunk_add_node(chunk, node,
                              chunk_add_frame(chunk, kernel, sample->kernel_frames[i] - (i > 0)));
    return node;
}

void bucket_add(Bucket *bucket, uint32_t identity, const Walk *walk) {
    const Sample *sample = &walk->sample;
    ChunkSample row = {.process = identity,
                       .node = add_stack(bucket, walk),
                       .thread = chunk_add_text(bucket->chunk, sample->thread),
                       .tid = bucket->keeps_threads ? sample->tid : 0,
                       .cpu = bucket->keeps_threads ? sample->cpu : CHUNK_NO_CPU,
                       .end = walk->end};
    for (unsigned events = sample->events; events != 0; events &= events - 1) {
        row.event = __builtin_ctz(events);
        uint32_t number = table_intern(&bucket->samples, &row);
        table_at(&bucket->samples, ChunkSample, number)->count++;
        table_at(&bucket->samples, ChunkSample, number)->weight += sample->weight;
    }
}

static uint32_t add_process(Chunk *chunk, const Identity *identity, Attributions *attributions) {
    static const Attribution nobodys;
    const Process *process = identity->process;
    const Attribution *attribution = identity->attribution ? identity->attribution : &nobodys;
    const File *exe = process_exe(process);
    while (exe && exe->successor && exe->replaced_at <= process->began)
        exe = exe->successor;
    const char *path = exe ? exe->id.path : "";
    int64_t boot_time = chunk->span.end - chunk->span.uptime;
    int64_t asleep = clock_now(CLOCK_BOOTTIME) - clock_now(CLOCK_MONOTONIC);
    int64_t since_boot = process->began
                             ? process->began + asleep
                             : (int64_t)process->start_ticks * (SECOND / sysconf(_SC_CLK_TCK));
    /* Made of nothing that a restart of profd would forget. */
    uint64_t facts[] = {chunk->span.boot_key,
                        process->pid,
                        process->start_ticks,
                        identity->uid,
                        XXH3_64bits(identity->comm, COMM_SIZE),
                        XXH3_64bits(path, strlen(path)),
                        attribution->unit ? g_str_hash(attribution->unit) : 0,
                        attribution->container_id ? g_str_hash(attribution->container_id) : 0,
                        (attribution->pod != NULL) + (attribution->container_name != NULL)};
    ChunkProcess row = {
        .key = XXH3_64bits(facts, sizeof(facts)),
        .started = since_boot ? boot_time + since_boot : 0,
        .pid = process->pid,
        .uid = identity->uid,
        .comm = chunk_add_text(chunk, identity->comm),
        .exe = chunk_add_text(chunk, path),
        .build_id = chunk_add_text(chunk, exe ? exe->build_id : NULL),
        .user = identity->uid == CHUNK_NO_UID
                    ? 0
                    : chunk_add_text(chunk, attributions_user(attributions, identity->uid)),
        .unit = chunk_add_text(chunk, attribution->unit),
        .container_id = chunk_add_text(chunk, attribution->container_id),
        .container_name = chunk_add_text(chunk, attribution->container_name),
        .pod = chunk_add_text(chunk, attribution->pod),
        .pod_namespace = chunk_add_text(chunk, attribution->pod_namespace),
    };
    return table_intern(&chunk->processes, &row);
}

void bucket_seal(Bucket *bucket, Attributions *attributions) {
    g_autofree uint32_t *processes = g_new(uint32_t, bucket->identities.length + 1);
    for (uint32_t i = 0; i < bucket->identities.length; i++)
        processes[i] =
            add_process(bucket->chunk, table_at(&bucket->identities, Identity, i), attributions);
    for (uint32_t i = 0; i < bucket->samples.length; i++) {
        ChunkSample row = *table_at(&bucket->samples, ChunkSample, i);
        row.process = processes[row.process];
        chunk_add_sample(bucket->chunk, &row);
    }
}
