#include "daemon/hotplug.h"

#include <linux/netlink.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "common/error.h"
#include "common/fd.h"
#include "common/log.h"

enum { KERNEL_GROUP = 1, SETTLE_MICROSECONDS = 100000 };

struct Hotplug {
    int fd;
    sd_event_source *messages, *settled;
    void (*on_change)(void *userdata);
    void *userdata;
};

static int on_settled(sd_event_source *source, uint64_t time, void *userdata) {
    Hotplug *hotplug = userdata;
    hotplug->on_change(hotplug->userdata);
    return 0;
}

static int on_message(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    Hotplug *hotplug = userdata;
    char summary[64] = "";
    bool overflowed = recv(fd, summary, sizeof(summary) - 1, 0) < 0 && errno == ENOBUFS;
    if (!overflowed && !strstr(summary, "line@/devices/system/cpu/"))
        return 0;
    sd_event_source_disable_unref(g_steal_pointer(&hotplug->settled));
    sd_event_add_time_relative(sd_event_source_get_event(source), &hotplug->settled,
                               CLOCK_MONOTONIC, SETTLE_MICROSECONDS, 1, on_settled, hotplug);
    return 0;
}

Hotplug *hotplug_watch(sd_event *loop, void (*on_change)(void *userdata), void *userdata) {
    Hotplug *hotplug = g_new(Hotplug, 1);
    *hotplug = (Hotplug){
        .fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT),
        .on_change = on_change,
        .userdata = userdata};
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = KERNEL_GROUP};
    if (hotplug->fd < 0 || bind(hotplug->fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        sd_event_add_io(loop, &hotplug->messages, hotplug->fd, EPOLLIN, on_message, hotplug) < 0)
        log_warning("cannot watch for CPUs that come online; 'profctl reload' takes them in");
    return hotplug;
}

void hotplug_free(Hotplug *hotplug) {
    sd_event_source_disable_unref(hotplug->messages);
    sd_event_source_disable_unref(hotplug->settled);
    fd_clear(&hotplug->fd);
    g_free(hotplug);
}
