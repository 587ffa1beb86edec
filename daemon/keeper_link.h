/* The sampler's side of the keeper: gives it chunks, one at a time, and opens files for it. */
#pragma once

#include "common/messages.h"
#include "daemon/accounts.h"
#include "daemon/process/file.h"
#include "daemon/supervised.h"

typedef struct {
    sd_event *loop;
    const Config *const *config;
    const char *db;
    bool is_recording;
    Accounts accounts;
    Files *files;
    /* Every bucket up to this one has been committed, or given up. */
    void (*on_committed)(uint64_t bucket, void *userdata);
    void *userdata;
} KeeperSettings;

typedef struct KeeperLink KeeperLink;

KeeperLink *keeper_link_new(const KeeperSettings *settings);
/* Waits for the keeper to close the database; false if it did not end well. */
bool keeper_link_free(KeeperLink *link);
Supervised *keeper_link_process(KeeperLink *link);

void keeper_link_send_chunk(KeeperLink *link, uint64_t bucket, const Chunk *chunk);

/* A new object: what the keeper last said of the store, and any trouble with the keeper itself. */
/* As of the last commit; 0 for what is not known. */
typedef struct {
    pid_t worker_pid;
    uint64_t idle_address; /* The instruction at which an idle CPU waits. */
} KeeperFacts;
KeeperFacts keeper_link_facts(const KeeperLink *link);

/* Goes to the keeper ahead of the next chunk, so as not to wake it. */
void keeper_link_add_kernel_symbol(KeeperLink *link, const KernelSymbolEvent *event,
                                   const char *name);

json_t *keeper_link_status(const KeeperLink *link);
uint64_t keeper_link_dropped_samples(const KeeperLink *link);
