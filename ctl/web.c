/* profctl web: a link that logs a browser in to profd's page, or to a page for one file. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/config.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/helper.h"
#include "common/messages.h"
#include "common/text.h"
#include "ctl/client.h"
#include "ctl/fleet.h"
#include "storage/fleet/fleet.h"
#include "storage/reader.h"

enum { PATIENCE_MS = 10000, MAX_MESSAGE_BYTES = 64 << 10 };

static void print_link(const char *link) {
    g_autofree char *printable = text_printable(link);
    puts(printable);
    fflush(stdout);
}

static int log_in_to_daemon(const Invocation *invocation, GError **error) {
    if (invocation_get(invocation, "listen"))
        return fail(error, EINVAL,
                    "--listen goes with --db or --fleet; profd's own is set in profd.conf");
    json_auto_t *answer = NULL;
    ClientRequest request = {.path = "/api/v1/login", .post = true, .timeout = 30 * SECOND};
    int r = client_call_json(invocation, &request, &answer, error);
    if (r < 0)
        return r;
    const char *link = json_string_value(json_object_get(answer, "url"));
    const char *code = link ? strstr(link, "/?") : NULL;
    if (!code)
        return fail(error, EPROTO, "the server's answer has no login link");
    /* Through a tunnel or a proxy, the server does not know the address that reaches it. */
    const char *host = invocation->host;
    g_autofree char *via_host = host ? g_strconcat(strstr(host, "://") ? "" : "http://", host,
                                                   code + g_str_has_suffix(host, "/"), NULL)
                                     : NULL;
    print_link(via_host ? via_host : link);
    fputs("Open this link within a minute. It works once.\n", stderr);
    return 0;
}

/* Sends `text`, and points *ret at the reply's. */
static int exchange(Channel *server, MessageType type, const char *text, const char **ret,
                    GError **error) {
    channel_send(server, (Message){type, 0, text, strlen(text), -1});
    Message reply;
    if (channel_receive(server, PATIENCE_MS, &reply) <= 0)
        return fail(error, EPIPE, "profd-server does not answer");
    if (reply.type == MESSAGE_FAILED)
        return fail(error, EIO, "%s", (const char *)reply.data);
    *ret = reply.data;
    return 0;
}

static int print_new_link(Channel *server, GError **error) {
    const char *link;
    int r = exchange(server, MESSAGE_CONTROL, "", &link, error);
    if (r >= 0)
        print_link(link);
    return r;
}

static int serve_until_stopped(Channel *server, const Config *config, GError **error) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    auto_fd stop = signalfd(-1, &signals, SFD_CLOEXEC);

    g_autofree char *settings = config_to_text(config);
    const char *ready;
    int r = exchange(server, MESSAGE_CONFIGURE, settings, &ready, error);
    if (r < 0 || (r = print_new_link(server, error)) < 0)
        return r;
    /* A background job that reads its terminal would be stopped. */
    bool has_keyboard = tcgetpgrp(STDIN_FILENO) == getpgrp();
    fprintf(stderr, "Open this link within a minute. It works once. %sCtrl-C stops the server.\n",
            has_keyboard ? "Enter prints another; " : "");
    struct pollfd sources[] = {{stop, POLLIN, 0},
                               {channel_fd(server), POLLIN, 0},
                               {has_keyboard ? STDIN_FILENO : -1, POLLIN, 0}};
    while (r >= 0) {
        if (poll(sources, G_N_ELEMENTS(sources), -1) < 0)
            continue;
        if (sources[0].revents)
            return 0;
        if (sources[1].revents)
            return fail(error, EPIPE, "profd-server has ended");
        char line[256];
        if (read(STDIN_FILENO, line, sizeof(line)) > 0)
            r = print_new_link(server, error);
        else
            sources[2].fd = -1;
    }
    return r;
}

static int check_source(const Invocation *invocation, Config *config, GError **error) {
    g_autoptr(StoreReader) reader = NULL;
    if (invocation->db)
        return store_reader_open(invocation->db, &reader, error);
    g_autoptr(Remote) fleet = NULL;
    int r = fleet_options_apply(invocation, config, error);
    if (r < 0 || (r = remote_new(config, -1, -1, &fleet, error)) < 0)
        return r;
    return fleet_info(fleet, &(StoreInfo){0}, error);
}

static int serve_file(const Invocation *invocation, GError **error) {
    g_autoptr(Config) config = config_new();
    const char *listen = invocation_get(invocation, "listen");
    int r = config_set(config, "listen", listen ? listen : "127.0.0.1:0", error);
    if (r < 0)
        return r;
    if (!config->listen || !strchr(config->listen, ':'))
        return fail(error, EINVAL, "listen: give an address such as 127.0.0.1:8080");
    if ((r = check_source(invocation, config, error)) < 0)
        return r;

    /* The server has no capabilities, so as root it could not read another user's private file. */
    struct stat owner = {0};
    const char *private_file = invocation->db ?: invocation->fleet_credentials;
    if (geteuid() == 0 && private_file)
        stat(private_file, &owner);
    HelperSpec spec = {.argv =
                           (const char *[]){invocation->db ? "profd-server" : "profd-fleet-server",
                                            invocation->db ?: "fleet", NULL},
                       .max_message = MAX_MESSAGE_BYTES,
                       .uid = owner.st_uid,
                       .gid = owner.st_gid};
    Helper server;
    r = helper_spawn(&spec, &server, error);
    if (r < 0)
        return r;
    r = serve_until_stopped(server.channel, config, error);
    helper_stop(&server, PATIENCE_MS);
    return r;
}

static int run_web(const Invocation *invocation, GError **error) {
    return invocation->db || invocation->fleet ? serve_file(invocation, error)
                                               : log_in_to_daemon(invocation, error);
}

static const Parameter web_options[] = {
    {.name = "listen",
     .argument = "ADDR:PORT",
     .help = "with --db or --fleet, the loopback address to serve on (default: a free port)"},
    {0},
};

const Command web_command = {
    .name = "web",
    .summary = "Print a link that logs a browser in to the web page",
    .details =
        "The link works once, within a minute. With --db or --fleet, serves that until Ctrl-C.\n"
        "From another machine, forward the port first: ssh -L 7763:127.0.0.1:7763 HOST",
    .examples = "sudo profctl web\n"
                "profctl web --db profile.db\n",
    .section = SECTION_UPKEEP,
    .sources = SOURCE_ANY,
    .groups = {{"Options", web_options}},
    .run = run_web,
};
