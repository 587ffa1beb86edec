#include "daemon/jobs.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"

enum { MAX_THREADS = 32, SHUTDOWN_WAIT_US = 200000 };

struct Jobs {
    GThreadPool *threads;
    GAsyncQueue *finished;
    unsigned n_unfinished;
    int wake_fd;
    sd_event_source *source;
    void (*after_each_batch)(void *userdata);
    void *userdata;
};

typedef struct {
    void (*work)(void *data), (*done)(void *data);
    void *data;
} Job;

static void run(gpointer data, gpointer userdata) {
    Job *job = data;
    Jobs *jobs = userdata;
    job->work(job->data);
    g_async_queue_push(jobs->finished, job);
    eventfd_write(jobs->wake_fd, 1);
}

static void hand_back(Jobs *jobs, Job *job) {
    jobs->n_unfinished--;
    job->done(job->data);
    g_free(job);
}

static int on_finished(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    Jobs *jobs = userdata;
    eventfd_t count;
    eventfd_read(fd, &count);
    for (Job *job; (job = g_async_queue_try_pop(jobs->finished));)
        hand_back(jobs, job);
    jobs->after_each_batch(jobs->userdata);
    return 0;
}

int jobs_new(sd_event *loop, void (*after_each_batch)(void *userdata), void *userdata, Jobs **ret) {
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0)
        return negative_errno();
    Jobs *jobs = *ret = g_new0(Jobs, 1);
    g_thread_pool_set_max_idle_time(0); /* Starting a thread costs more than most jobs. */
    jobs->threads = g_thread_pool_new(run, jobs, MAX_THREADS, FALSE, NULL);
    jobs->finished = g_async_queue_new();
    jobs->wake_fd = wake_fd;
    jobs->after_each_batch = after_each_batch;
    jobs->userdata = userdata;
    return sd_event_add_io(loop, &jobs->source, wake_fd, EPOLLIN, on_finished, jobs);
}

void jobs_free(Jobs *jobs) {
    if (!jobs)
        return;
    sd_event_source_disable_unref(jobs->source);
    while (jobs->n_unfinished > 0) {
        Job *job = g_async_queue_timeout_pop(jobs->finished, SHUTDOWN_WAIT_US);
        if (!job)
            return;
        hand_back(jobs, job);
    }
    g_thread_pool_free(jobs->threads, FALSE, TRUE);
    g_async_queue_unref(jobs->finished);
    close(jobs->wake_fd);
    g_free(jobs);
}

void jobs_submit(Jobs *jobs, void (*work)(void *data), void (*done)(void *data), void *data) {
    jobs->n_unfinished++;
    g_thread_pool_push(jobs->threads, g_memdup2(&(Job){work, done, data}, sizeof(Job)), NULL);
}
