/* The sampler's side of profd-push, which runs only while a fleet or Pyroscope is configured. */
#pragma once

#include "daemon/daemon.h"

/* Whether the settings agree and their files can be opened. */
int push_link_check(const Daemon *daemon, GError **error);
int push_link_start(Daemon *daemon, GError **error);
/* After a reload: starts it anew, so that it reads its files again, or stops it. */
void push_link_refresh(Daemon *daemon);
/* Gives it a few seconds to push what is left. */
void push_link_stop(Daemon *daemon);

/* The member "fleet" of the status, or NULL if nothing is pushed. */
json_t *push_link_status(const Daemon *daemon, const json_t *storage);
