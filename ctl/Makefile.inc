bin_PROGRAMS += profctl
profctl_SOURCES = \
	ctl/ask.c ctl/ask.h \
	ctl/backup.c \
	ctl/client.h \
	ctl/command.h ctl/commands.c \
	ctl/control.c \
	ctl/doctor.c ctl/doctor_machine.c ctl/doctor_machine.h \
	ctl/doctor_package.c ctl/doctor_package.h ctl/symbolize.c \
	ctl/fleet.c ctl/fleet.h \
	ctl/help.c ctl/help.h \
	ctl/import.c ctl/import.h \
	ctl/main.c \
	ctl/options.c ctl/options.h \
	ctl/output_file.c ctl/output_file.h \
	ctl/query_commands.c ctl/query_commands.h \
	ctl/launch.c ctl/launch.h ctl/record.c ctl/recorder.c ctl/recorder.h \
	ctl/recording.c ctl/recording.h ctl/snapshot.c \
	ctl/preset.c ctl/preset.h ctl/probe.c ctl/probe.h ctl/target.c ctl/target.h \
	ctl/counters.c ctl/counters.h ctl/events.c ctl/rows.c ctl/rows.h ctl/stat.c \
	ctl/annotate.c ctl/source_file.c ctl/source_file.h \
	ctl/report.c ctl/report_views.c ctl/report_views.h \
	ctl/status.c \
	ctl/web.c
if HAVE_HTTP
profctl_SOURCES += ctl/client.c
else
profctl_SOURCES += ctl/no_client.c
endif
profctl_LDADD = $(QUERY_LAYER) $(CURL_LIBS) $(ELF_LIBS) $(CURSES_LIBS)
dist_man_MANS += man/profctl.1
