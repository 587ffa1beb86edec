/* For --without-systemd: there is no service manager to tell. */
#pragma once

static inline int sd_notifyf(int unset_environment, const char *format, ...) {
    return 0;
}

#define sd_notify sd_notifyf
