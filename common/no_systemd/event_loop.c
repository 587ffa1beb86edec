#include <glib.h>
#include <signal.h>
#include <systemd/sd-event.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"

struct sd_event {
    int epoll_fd;
    GPtrArray *sources;
};

struct sd_event_source {
    sd_event *loop; /* NULL once that is gone. */
    int enabled, fd;
    gboolean is_owned_by_loop;
    uint32_t events;
    clockid_t clock;
    uint64_t time;
    /* One of these is set. */
    sd_event_io_handler_t on_io;
    sd_event_signal_handler_t on_signal;
    sd_event_time_handler_t on_time;
    sd_event_handler_t on_idle;
    void *userdata;
};

int sd_event_new(sd_event **ret) {
    int fd = epoll_create1(EPOLL_CLOEXEC);
    if (fd < 0)
        return negative_errno();
    *ret = g_new(sd_event, 1);
    **ret = (sd_event){fd, g_ptr_array_new()};
    return 0;
}

sd_event *sd_event_unref(sd_event *loop) {
    if (!loop)
        return NULL;
    for (unsigned i = 0; i < loop->sources->len; i++) {
        sd_event_source *source = g_ptr_array_index(loop->sources, i);
        source->loop = NULL;
        if (source->is_owned_by_loop)
            sd_event_source_disable_unref(source);
    }
    g_ptr_array_unref(loop->sources);
    close(loop->epoll_fd);
    g_free(loop);
    return NULL;
}

static int tell_epoll(sd_event_source *source, int operation) {
    struct epoll_event event = {source->events, {.ptr = source}};
    return source->fd >= 0 && epoll_ctl(source->loop->epoll_fd, operation, source->fd, &event) < 0
               ? negative_errno()
               : 0;
}

int sd_event_source_set_enabled(sd_event_source *source, int enabled) {
    if (!source || !source->loop)
        return -EINVAL;
    gboolean changes = !source->enabled != !enabled;
    source->enabled = enabled;
    return changes ? tell_epoll(source, enabled ? EPOLL_CTL_ADD : EPOLL_CTL_DEL) : 0;
}

int sd_event_source_set_io_events(sd_event_source *source, uint32_t events) {
    source->events = events;
    return source->enabled && source->loop ? tell_epoll(source, EPOLL_CTL_MOD) : 0;
}

int sd_event_source_set_time(sd_event_source *source, uint64_t time) {
    source->time = time;
    return 0;
}

sd_event *sd_event_source_get_event(sd_event_source *source) {
    return source->loop;
}

sd_event_source *sd_event_source_disable_unref(sd_event_source *source) {
    sd_event_source_set_enabled(source, SD_EVENT_OFF);
    if (source && source->loop)
        g_ptr_array_remove(source->loop->sources, source);
    if (source && source->on_signal)
        close(source->fd);
    g_free(source);
    return NULL;
}

static int add_source(sd_event_source wanted, sd_event_source **ret) {
    sd_event_source *source = g_memdup2(&wanted, sizeof(wanted));
    source->is_owned_by_loop = !ret;
    g_ptr_array_add(source->loop->sources, source);
    int r = sd_event_source_set_enabled(source, source->fd < 0 ? SD_EVENT_ONESHOT : SD_EVENT_ON);
    if (r < 0)
        sd_event_source_disable_unref(source);
    else if (ret)
        *ret = source;
    return r;
}

int sd_event_add_io(sd_event *loop, sd_event_source **ret, int fd, uint32_t events,
                    sd_event_io_handler_t handler, void *userdata) {
    return add_source(
        (sd_event_source){loop, .fd = fd, .events = events, .on_io = handler, .userdata = userdata},
        ret);
}

int sd_event_add_signal(sd_event *loop, sd_event_source **ret, int number,
                        sd_event_signal_handler_t handler, void *userdata) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return fd < 0 ? negative_errno()
                  : add_source((sd_event_source){loop, .fd = fd, .events = EPOLLIN,
                                                 .on_signal = handler, .userdata = userdata},
                               ret);
}

int sd_event_add_defer(sd_event *loop, sd_event_source **ret, sd_event_handler_t handler,
                       void *userdata) {
    return add_source((sd_event_source){loop, .fd = -1, .on_idle = handler, .userdata = userdata},
                      ret);
}

int sd_event_add_time(sd_event *loop, sd_event_source **ret, clockid_t clock, uint64_t time,
                      uint64_t accuracy, sd_event_time_handler_t handler, void *userdata) {
    return add_source((sd_event_source){loop, .fd = -1, .clock = clock, .time = time,
                                        .on_time = handler, .userdata = userdata},
                      ret);
}

int sd_event_add_time_relative(sd_event *loop, sd_event_source **ret, clockid_t clock,
                               uint64_t delay, uint64_t accuracy, sd_event_time_handler_t handler,
                               void *userdata) {
    return sd_event_add_time(loop, ret, clock, clock_now(clock) / MICROSECOND + delay, accuracy,
                             handler, userdata);
}

/* The handler may free its source. */
static int dispatch(sd_event_source *source, uint32_t events) {
    struct signalfd_siginfo info;
    if (source->enabled == SD_EVENT_ONESHOT)
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    if (source->on_io)
        source->on_io(source, source->fd, events, source->userdata);
    else if (source->on_time)
        source->on_time(source, source->time, source->userdata);
    else if (source->on_idle)
        source->on_idle(source, source->userdata);
    else if (read(source->fd, &info, sizeof(info)) == sizeof(info))
        source->on_signal(source, &info, source->userdata);
    return 1;
}

int sd_event_run(sd_event *loop, uint64_t timeout) {
    sd_event_source *deferred = NULL;
    for (unsigned i = 0; i < loop->sources->len; i++) {
        sd_event_source *source = g_ptr_array_index(loop->sources, i);
        if (source->enabled && source->on_idle)
            deferred = source;
        if (!source->enabled || !source->on_time)
            continue;
        uint64_t now = clock_now(source->clock) / MICROSECOND;
        if (source->time <= now)
            return dispatch(source, 0);
        timeout = MIN(timeout, source->time - now);
    }
    struct epoll_event event;
    int milliseconds = deferred ? 0 : (int)((MIN(timeout, INT32_MAX) + 999) / 1000);
    int count = epoll_wait(loop->epoll_fd, &event, 1, milliseconds);
    if (count < 0)
        return errno == EINTR ? 0 : negative_errno();
    if (count > 0)
        return dispatch(event.data.ptr, event.events);
    return deferred ? dispatch(deferred, 0) : 0;
}
