noinst_LIBRARIES += libsampler.a
libsampler_a_SOURCES = \
	daemon/accounts.c daemon/accounts.h \
	daemon/bucket.c daemon/bucket.h \
	daemon/budgets.c daemon/budgets.h \
	daemon/collector.c daemon/collector.h \
	daemon/control.c daemon/control.h \
	daemon/cpu_time.c daemon/cpu_time.h \
	daemon/daemon.c daemon/daemon.h \
	daemon/flushes.c daemon/flushes.h \
	daemon/governor.c daemon/governor.h \
	daemon/hotplug.c daemon/hotplug.h \
	daemon/jobs.c daemon/jobs.h \
	daemon/keeper_link.c daemon/keeper_link.h \
	daemon/one_shot.c daemon/one_shot.h \
	daemon/push_link.c daemon/push_link.h \
	daemon/sampler.c daemon/sampler.h \
	daemon/server_link.c daemon/server_link.h \
	daemon/snapshots.c daemon/snapshots.h \
	daemon/state_dir.c daemon/state_dir.h \
	daemon/status.c daemon/status.h \
	daemon/supervised.c daemon/supervised.h \
	daemon/capture/capture.c daemon/capture/capture.h \
	daemon/capture/fleeting.c daemon/capture/fleeting.h \
	daemon/capture/kernel_version.c daemon/capture/kernel_version.h \
	daemon/capture/old_perf.c daemon/capture/old_perf.h \
	daemon/capture/perf_records.c daemon/capture/perf_records.h \
	daemon/capture/perf_ring.c daemon/capture/perf_ring.h \
	daemon/process/attribution.c daemon/process/attribution.h \
	daemon/process/cgroup.c daemon/process/cgroup.h \
	daemon/process/describe.c daemon/process/describe.h \
	daemon/process/file.c daemon/process/file.h \
	daemon/process/file_open.c daemon/process/file_open.h \
	daemon/process/proc.c daemon/process/proc.h \
	daemon/process/space.c daemon/process/space.h \
	daemon/process/tracker.c daemon/process/tracker.h \
	daemon/process/walk_path.c daemon/process/walk_path.h \
	daemon/unwind/prefetch.c daemon/unwind/prefetch.h \
	daemon/unwind/rule_cache.c daemon/unwind/rule_cache.h \
	daemon/unwind/rules.c daemon/unwind/rules.h \
	daemon/unwind/step.c daemon/unwind/step.h \
	daemon/unwind/unwinder.c daemon/unwind/unwinder.h \
	daemon/capture/bpf_capture.h daemon/capture/sample.h \
	daemon/unwind/arch.h daemon/unwind/rule.h daemon/unwind/stack.h
SAMPLER_LAYER = libsampler.a libprofile.a $(COMMON_LAYER) $(BPF_LIBS)

sbin_PROGRAMS += profd
profd_SOURCES = daemon/main.c
profd_LDADD = $(SAMPLER_LAYER)
dist_man_MANS += man/profd.8 man/profd.conf.5

check_PROGRAMS += sampler-test
TESTS += sampler-test
sampler_test_SOURCES = tests/unit/sampler_test.c
sampler_test_LDADD = $(SAMPLER_LAYER) $(CMOCKA_LIBS)

check_PROGRAMS += governor-test
TESTS += governor-test
governor_test_SOURCES = tests/unit/governor_test.c
governor_test_LDADD = $(SAMPLER_LAYER) $(CMOCKA_LIBS)

if HAVE_HTTP
pkglibexec_PROGRAMS += profd-push
endif
profd_push_SOURCES = \
	daemon/push/main.c \
	daemon/push/position.c daemon/push/position.h \
	daemon/push/pyroscope.c daemon/push/pyroscope.h \
	daemon/push/queue.c daemon/push/queue.h
profd_push_LDADD = $(STORAGE_LAYER) $(CURL_LIBS)

profd_worker_SOURCES += \
	daemon/unwind/cfi_rules.c daemon/unwind/cfi_rules.h \
	daemon/unwind/code_rules.h \
	daemon/unwind/eh_frame.c daemon/unwind/eh_frame.h \
	daemon/unwind/rules_worker.c daemon/unwind/rules_worker.h

if ON_X86_64
profd_worker_SOURCES += daemon/unwind/code_rules_x86_64.c
else
profd_worker_SOURCES += daemon/unwind/code_path.c daemon/unwind/code_path.h
endif
if ON_AARCH64
profd_worker_SOURCES += daemon/unwind/code_rules_aarch64.c
endif
if ON_ARM
profd_worker_SOURCES += daemon/unwind/code_rules_arm.c daemon/unwind/exidx.c daemon/unwind/exidx.h
endif

BPF_PROGRAM = daemon/capture/capture.bpf.c daemon/capture/bpf_abi.h daemon/capture/kernel_types.bpf.h
BPF_PROGRAM += daemon/runtime/go.bpf.h daemon/runtime/hotspot.bpf.h \
	daemon/runtime/python_function.bpf.h daemon/runtime/notes.bpf.h daemon/runtime/notes_abi.h \
	daemon/runtime/perf_map.bpf.h daemon/runtime/python.bpf.h
EXTRA_DIST += $(BPF_PROGRAM)

if HAVE_BPF
libsampler_a_SOURCES += daemon/capture/bpf_capture.c daemon/capture/bpf_ring.c daemon/capture/bpf_ring.h
BUILT_SOURCES += daemon/capture/capture.skel.h
CLEANFILES += daemon/capture/capture.bpf.o

daemon/capture/capture.bpf.o: $(BPF_PROGRAM)
	@$(MKDIR_P) $(@D)
	$(AM_V_GEN)$(CLANG) -target bpf -O2 -g -Wall -Werror $(BPF_TARGET_FLAGS) $(BPF_CFLAGS) \
		-iquote $(top_srcdir) -c $(top_srcdir)/daemon/capture/capture.bpf.c -o $@

daemon/capture/capture.skel.h: daemon/capture/capture.bpf.o
	$(AM_V_GEN)$(BPFTOOL) gen object $@.o daemon/capture/capture.bpf.o && \
		$(BPFTOOL) gen skeleton $@.o name capture_bpf >$@.new && rm $@.o && mv $@.new $@

check_PROGRAMS += profd-taping profd-replaying
profd_taping_SOURCES = daemon/main.c tests/bench/replay/taping.c tests/bench/replay/tape.h
profd_taping_LDADD = $(SAMPLER_LAYER)
profd_taping_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=bpf_ring_read,--wrap=perf_ring_record,--wrap=perf_look_ahead
profd_replaying_SOURCES = daemon/main.c tests/bench/replay/false_kernel.c \
	tests/bench/replay/player.c tests/bench/replay/player.h
profd_replaying_LDADD = $(SAMPLER_LAYER)
profd_replaying_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=cpu_list_online,--wrap=event_open,--wrap=perf_ring_map \
	-Wl,--wrap=bpf_ring_map,--wrap=bpf_capture_fd,--wrap=bpf_capture_attach,--wrap=sampler_set_budgets
else
libsampler_a_SOURCES += daemon/capture/no_bpf.c
endif
