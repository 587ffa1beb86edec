EXTRA_DIST += tests/fuzz/run tests/fuzz/seeds.py tests/fuzz/elf_seeds.py tests/fuzz/hotspot_seed.py \
	tests/fuzz/cases

if FUZZING
AM_CPPFLAGS += -Dclock_gettime=fuzz_clock_gettime

EXTRA_LIBRARIES = libfuzz_aarch64.a libfuzz_arm.a
FOREIGN_CODE = tests/fuzz/foreign_code.c tests/fuzz/foreign_code.h tests/fuzz/foreign_arch.h \
	daemon/unwind/code_path.c
FOREIGN_FLAGS = $(AM_CPPFLAGS) -include $(top_srcdir)/tests/fuzz/foreign_arch.h
libfuzz_aarch64_a_SOURCES = $(FOREIGN_CODE) daemon/unwind/code_rules_aarch64.c \
	daemon/runtime/hotspot_aarch64.c daemon/runtime/hotspot_walk.c tests/fuzz/java_walk.c
libfuzz_aarch64_a_CPPFLAGS = $(FOREIGN_FLAGS) -DFUZZ_AARCH64
libfuzz_arm_a_SOURCES = $(FOREIGN_CODE) daemon/unwind/code_rules_arm.c daemon/unwind/exidx.c
libfuzz_arm_a_CPPFLAGS = $(FOREIGN_FLAGS)

EXTRA_PROGRAMS = fuzzer
fuzzer_SOURCES = \
	tests/fuzz/asking.c tests/fuzz/asking.h \
	tests/fuzz/fuzz.h tests/fuzz/main.c tests/fuzz/surroundings.c \
	tests/fuzz/java_walk.c tests/fuzz/java_walk.h \
	tests/fuzz/http.c tests/fuzz/profiles.c tests/fuzz/runtimes.c tests/fuzz/sampler.c \
	tests/fuzz/replies.c tests/fuzz/storage.c tests/fuzz/text.c tests/fuzz/workers.c \
	ctl/probe.c daemon/push/position.c web/access.c web/request.c $(STORE_FIXTURE)
FUZZED = $(filter-out daemon/worker/main.$(OBJEXT),$(profd_worker_OBJECTS)) $(EXTRA_LIBRARIES)
EXTRA_fuzzer_DEPENDENCIES = $(FUZZED)
fuzzer_LDADD = $(FUZZED) libsampler.a libsymbols.a $(QUERY_LAYER) $(ELF_LIBS) $(HTTPD_LIBS) \
	$(CMOCKA_LIBS)
fuzzer_LDFLAGS = $(AM_LDFLAGS) -fsanitize=fuzzer \
	-Wl,--wrap=elf_begin,--wrap=fd_close_in_background,--wrap=fopen,--wrap=g_file_get_contents \
	-Wl,--wrap=helper_spawn,--wrap=helper_stop,--wrap=MHD_lookup_connection_value \
	-Wl,--wrap=jobs_submit,--wrap=process_vm_readv,--wrap=rules_find

fuzz-program: $(BUILT_SOURCES)
	@$(MAKE) $(AM_MAKEFLAGS) fuzzer
endif
