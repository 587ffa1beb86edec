/* Notices CPUs coming and going. A CPU that was offline has lost its perf events, even if it is
 * back before anyone looks, so the kernel's announcements are followed rather than its list. */
#pragma once

#include <systemd/sd-event.h>

typedef struct Hotplug Hotplug;

Hotplug *hotplug_watch(sd_event *loop, void (*on_change)(void *userdata), void *userdata);
void hotplug_free(Hotplug *hotplug);
