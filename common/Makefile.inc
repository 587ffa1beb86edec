noinst_LIBRARIES += libcommon.a
libcommon_a_SOURCES = \
	common/cgroup.c common/cgroup.h \
	common/channel.c common/channel.h common/channel_event.c \
	common/clock.h \
	common/config.c common/config.h \
	common/cpu_list.c common/cpu_list.h \
	common/cursor.h \
	common/error.c common/error.h \
	common/event.c common/event.h \
	common/fd.c common/fd.h \
	common/helper.c common/helper.h \
	common/log.c common/log.h \
	common/messages.h \
	common/old_kernel.c \
	common/quantity.c common/quantity.h \
	common/sandbox.c common/sandbox.h \
	common/string_pool.c common/string_pool.h \
	common/table.c common/table.h \
	common/text.c common/text.h

if !HAVE_SYSTEMD
AM_CPPFLAGS += -I$(top_srcdir)/common/no_systemd
libcommon_a_SOURCES += common/no_systemd/event_loop.c \
	common/no_systemd/systemd/sd-daemon.h common/no_systemd/systemd/sd-event.h
endif
