/* Snapshots that the server asks for. Each is a one-shot profd with events and rings of its own, so
 * it neither distorts the history nor can crowd it out. */
#pragma once

#include "daemon/daemon.h"

/* Answers the caller when the snapshot ends. */
int snapshots_start(Daemon *daemon, Caller caller, const json_t *request, GError **error);

/* These end snapshots early, with what they have. */
void snapshots_cancel(Daemon *daemon, uint32_t id);
void snapshots_cancel_all(Daemon *daemon);

/* For profd's own end. */
void snapshots_abandon(Daemon *daemon);
