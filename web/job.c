#include "web/job.h"

#include <glib-unix.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <zlib.h>

#include "common/channel.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/fd.h"
#include "common/quantity.h"
#include "common/text.h"

enum { MAX_RUNNING = 4, MAX_WAITING = 256, SMALLEST_COMPRESSED = 1024, EXIT_NO_MEMORY = 12 };
enum { MAX_VERDICT_BYTES = 1 << 20 };

typedef struct {
    Jobs *jobs;
    Request *request; /* NULL once it is answered. */
    JobWork work;
    int given_fd;
    int64_t submitted;
    pid_t pid;
    /* The child sends its verdict, a JSON object with the body's descriptor, and exits. */
    Channel *channel;
} Job;

struct Jobs {
    GQueue waiting, running;
    unsigned max_running;
};

Jobs *jobs_new(void) {
    Jobs *jobs = g_new0(Jobs, 1);
    jobs->max_running = CLAMP(g_get_num_processors(), 2, MAX_RUNNING);
    return jobs;
}

void jobs_stop(Jobs *jobs) {
    for (GList *link = jobs->running.head; link; link = link->next) {
        pid_t pid = ((Job *)link->data)->pid;
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
}

/* GLib aborts when an allocation fails, and other libraries crash. */
static void on_crash(int signal_number) {
    if (errno == ENOMEM) // NOLINT(bugprone-signal-handler): reading errno is safe.
        _exit(EXIT_NO_MEMORY);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static void confine_child(const Job *job, int socket_fd) {
    const Config *config = job->request->server->config;
    /* Otherwise a connection that the server closes would stay open. */
    int last = MAX(socket_fd, job->given_fd);
    for (int fd = STDERR_FILENO + 1; fd < last; fd++)
        if (fd != socket_fd && fd != job->given_fd)
            close(fd);
    closefrom(last + 1);
    alarm(config->query_timeout / SECOND);
#ifndef __SANITIZE_ADDRESS__ /* Its shadow memory is beyond any limit. */
    setrlimit(RLIMIT_DATA, &(struct rlimit){config->query_memory, config->query_memory});
    signal(SIGSEGV, on_crash);
#endif
    signal(SIGTRAP, on_crash);
    signal(SIGABRT, on_crash);
}

void job_lift_time_limit(void) {
    alarm(0);
}

/* A file in memory, which the kernel frees when the reply has been sent. */
static int file_of_bytes(GBytes *bytes, bool compress) {
    gsize size;
    const void *data = g_bytes_get_data(bytes, &size);
    int fd = memfd_create("reply", MFD_CLOEXEC);
    /* The fastest level already shrinks profiles several times; "T" writes bytes as they are. */
    gzFile file = gzdopen(dup(fd), compress ? "w1" : "wT");
    if (!file || gzfwrite(data, 1, size, file) != size || gzclose(file) != Z_OK)
        _exit(EXIT_NO_MEMORY);
    return fd;
}

static json_t *describe_success(const Request *request, JobOutput *output) {
    if (output->body) {
        /* On the socket, compressing takes longer than sending. */
        bool compress = !output->is_compressed && !request->on_socket &&
                        request_accepts_gzip(request) &&
                        g_bytes_get_size(output->body) >= SMALLEST_COMPRESSED;
        output->file = file_of_bytes(output->body, compress);
        json_object_set_new(output->headers, "Vary", json_string("Accept-Encoding"));
        if (compress)
            json_object_set_new(output->headers, "Content-Encoding", json_string("gzip"));
    }
    return json_pack("{ss so so}", "type", output->type, "notes", output->notes, "headers",
                     output->headers);
}

static G_GNUC_NORETURN void run_child(const Job *job, int socket_fd) {
    confine_child(job, socket_fd);
    JobOutput output = {.file = -1, .notes = json_array(), .headers = json_object()};
    GError *error = NULL;
    int r = job->work(job->request, &output, &error);
    json_t *verdict = r >= 0 ? describe_success(job->request, &output)
                             : json_pack("{ss si ss*}", "error", text_printable(error->message),
                                         "errno", -r, "parameter", output.bad_parameter);
    Channel *channel = channel_new(socket_fd, 0);
    channel_send_json(channel, 0, 0, verdict, output.file);
    _exit(channel_flush(channel, -1) < 0);
}

static void reply_with_verdict(Request *request, const Message *message) {
    auto_fd body = message->fd;
    json_auto_t *verdict = message_json(message);
    const char *type = json_string_value(json_object_get(verdict, "type"));
    if (reply_if_refused(request, verdict))
        return;
    if (!type || body < 0) {
        reply_error(request, 500, "the query's answer is incomplete");
        return;
    }
    if (!reply_file(request, type, g_steal_fd(&body)))
        return;
    reply_add_notes(request, json_object_get(verdict, "notes"));
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(verdict, "headers"), name, value)
        reply_add_header(request, name, json_string_value(value));
}

static void reply_with_cause_of_death(Request *request, int status) {
    const Config *config = request->server->config;
    g_autofree char *time = format_duration(config->query_timeout);
    g_autofree char *memory = g_format_size_full(config->query_memory, G_FORMAT_SIZE_IEC_UNITS);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        reply_error(request, 503,
                    "the query took longer than %s; narrow it, or raise query-timeout", time);
    else if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NO_MEMORY)
        reply_error(request, 503,
                    "the query needs more than %s of memory; narrow it, or raise query-memory",
                    memory);
    else
        reply_error(request, 500, "the query ended without an answer (%s)",
                    WIFSIGNALED(status) ? g_strsignal(WTERMSIG(status)) : "it exited");
}

static void job_free(Job *job) {
    channel_free(job->channel);
    g_free(job);
}

static void start_waiting_jobs(Jobs *jobs);

static gboolean on_child(int fd, GIOCondition condition, gpointer data) {
    Job *job = data;
    Message message;
    int r = channel_receive(job->channel, 0, &message);
    if (r > 0 && job->request)
        reply_with_verdict(g_steal_pointer(&job->request), &message);
    if (r >= 0)
        return G_SOURCE_CONTINUE;
    Jobs *jobs = job->jobs;
    int status = 0;
    kill(job->pid, SIGKILL); /* It is exiting, unless it broke the channel. */
    waitpid(job->pid, &status, 0);
    if (job->request)
        reply_with_cause_of_death(job->request, status);
    g_queue_remove(&jobs->running, job);
    job_free(job);
    start_waiting_jobs(jobs);
    return G_SOURCE_REMOVE;
}

static int start_job(Job *job, GError **error) {
    const Request *request = job->request;
    if (request->gone ||
        clock_now(CLOCK_MONOTONIC) - job->submitted > request->server->config->query_timeout)
        return fail(error, EBUSY, "the server is busy with other queries; try again");
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, "cannot start the query");
    job->channel = channel_new(pair[0], MAX_VERDICT_BYTES);
    auto_fd theirs = pair[1];
    job->pid = fork();
    if (job->pid < 0)
        return fail_errno(error, "cannot start the query");
    if (job->pid == 0)
        run_child(job, theirs);
    g_unix_fd_add(pair[0], G_IO_IN | G_IO_HUP | G_IO_ERR, on_child, job);
    return 0;
}

static void start_waiting_jobs(Jobs *jobs) {
    while (jobs->waiting.length > 0 && jobs->running.length < jobs->max_running) {
        Job *job = g_queue_pop_head(&jobs->waiting);
        g_autoptr(GError) error = NULL;
        if (start_job(job, &error) >= 0) {
            g_queue_push_tail(&jobs->running, job);
        } else {
            reply_error(job->request, 503, "%s", error->message);
            job_free(job);
        }
    }
}

static void kill_job(Request *request) {
    for (GList *link = request->server->jobs->running.head; link; link = link->next) {
        const Job *job = link->data;
        if (job->request == request)
            kill(job->pid, SIGKILL);
    }
}

void job_submit(Request *request, JobWork work, int fd) {
    Jobs *jobs = request->server->jobs;
    if (jobs->waiting.length >= MAX_WAITING && !request->on_socket) {
        reply_error(request, 503, "%d queries are already waiting; try again", MAX_WAITING);
        return;
    }
    Job *job = g_new(Job, 1);
    *job = (Job){.jobs = jobs,
                 .request = request,
                 .work = work,
                 .given_fd = fd,
                 .submitted = clock_now(CLOCK_MONOTONIC)};
    request->hurry = kill_job;
    /* No crowd on the port keeps the machine's own users waiting. */
    if (request->on_socket)
        g_queue_push_head(&jobs->waiting, job);
    else
        g_queue_push_tail(&jobs->waiting, job);
    start_waiting_jobs(jobs);
}
