/* The keeper's channel to the sampler. Files are asked for in the middle of a chunk's work, so what
 * else arrives meanwhile is kept for its turn. */
#pragma once

#include "common/channel.h"
#include "common/messages.h"

typedef struct SamplerLink SamplerLink;

SamplerLink *sampler_link_new(int socket_fd);
void sampler_link_free(SamplerLink *link);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SamplerLink, sampler_link_free)

/* Whether there may be a message, and whether one of the two other descriptors (or -1) has input.
 * With `block`, waits until either is so. */
bool sampler_link_wait(SamplerLink *link, bool block, int one_fd, int other_fd, bool *ret_others);
/* As channel_receive() with no waiting, but the data lasts until this function is next called. */
int sampler_link_receive(SamplerLink *link, Message *ret);
/* False if the sampler is gone. */
bool sampler_link_send(SamplerLink *link, MessageType type, uint32_t id, const char *text);

/* A descriptor, or a negative errno. */
int sampler_link_open(SamplerLink *link, OpenKind kind, uint64_t image_key, const char *path);
