/* The TCP port: its address, the rule on TLS, and trying again while it is taken. */
#pragma once

#include "web/server.h"

Tcp *tcp_new(Server *server);

/* Fails for settings that cannot work or are not safe. A port that cannot be bound is no failure:
 * that is logged, shown by tcp_describe(), and tried again. Takes the certificate and key. */
int tcp_start(Tcp *tcp, char *tls_cert, char *tls_key, GError **error);
/* Logs why the port stays closed, and keeps that for status. */
void tcp_give_up(Tcp *tcp, const char *problem);

/* NULL while nothing listens, and then tcp_problem() says why. */
const char *tcp_url(const Tcp *tcp);
const char *tcp_problem(const Tcp *tcp);
/* Whether it is plain HTTP that only this machine can reach. */
bool tcp_is_local(const Tcp *tcp);
json_t *tcp_describe(const Tcp *tcp);
