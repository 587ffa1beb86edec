/* The keeper's channel to the sampler. Files are asked for in the middle of a chunk's work, so what
 * else arrives meanwhile is kept for its turn. */
#pragma once

#include "common/channel.h"
#include "common/messages.h"

typedef struct SamplerLink SamplerLink;

SamplerLink *sampler_link_new(int socket_fd);
void sampler_link_free(SamplerLink *link);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SamplerLink, sampler_link_free)

/* As channel_receive(), but the data lasts until the next call of this function, and it also
 * returns 0 when `other_fd` (which may be -1) has input. */
int sampler_link_receive(SamplerLink *link, int timeout, int other_fd, Message *ret);
/* False if the sampler is gone. */
bool sampler_link_send(SamplerLink *link, MessageType type, uint32_t id, const char *text);

/* A descriptor, or a negative errno. */
int sampler_link_open(SamplerLink *link, OpenKind kind, uint64_t image_key, const char *path);
