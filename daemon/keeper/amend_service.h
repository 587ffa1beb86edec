/* Takes better names for the live history from `symbolize`, one caller at a time. */
#pragma once

#include "storage/writer.h"

typedef struct AmendService AmendService;

/* NULL if it cannot listen. Needs the network's system calls now, and only accept4 later. */
AmendService *amend_service_new(const char *db);
void amend_service_free(AmendService *service);

/* To be polled for input. */
int amend_service_fd(const AmendService *service);
/* Answers a request if there is one. */
void amend_service_step(AmendService *service, StoreWriter *store);
