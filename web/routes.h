/* The paths that the server answers. Each route answers its request, now or later. */
#pragma once

#include "web/request.h"

/* Checks the caller, the method and the origin, then hands the request to its route. */
void route_request(Request *request, const char *method);

/* page.c */
void serve_page(Request *request);
void serve_openapi(Request *request);
void serve_login(Request *request);

/* control.c */
void serve_health(Request *request);
void serve_status(Request *request);
void serve_control(Request *request);

/* queries.c */
void serve_query(Request *request);
void serve_scrape(Request *request);

/* snapshots.c */
void serve_snapshot(Request *request);
void serve_snapshot_stop(Request *request);

/* metrics.c */
void serve_metrics(Request *request);

#define API_PREFIX "/api/v1/"
