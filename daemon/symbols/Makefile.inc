noinst_LIBRARIES += libsymbols.a
libsymbols_a_SOURCES = \
	daemon/symbols/address_sort.c daemon/symbols/address_sort.h \
	daemon/symbols/amendment.c daemon/symbols/amendment.h \
	daemon/symbols/debug_dir.c daemon/symbols/debug_dir.h \
	daemon/symbols/debug_info.c daemon/symbols/debug_info.h \
	daemon/symbols/debug_search.c daemon/symbols/debug_search.h \
	daemon/symbols/dwarf_names.c daemon/symbols/dwarf_names.h \
	daemon/symbols/dwarf_view.c daemon/symbols/dwarf_view.h \
	daemon/symbols/elf_file.c daemon/symbols/elf_file.h \
	daemon/symbols/elf_symbols.c \
	daemon/symbols/fetcher.c daemon/symbols/fetcher.h \
	daemon/symbols/frame_writer.c daemon/symbols/frame_writer.h \
	daemon/symbols/functions.c daemon/symbols/functions.h \
	daemon/symbols/go_names.c daemon/symbols/go_names.h \
	daemon/symbols/go_table.c daemon/symbols/go_table.h \
	daemon/symbols/image_names.c daemon/symbols/image_names.h \
	daemon/symbols/inquiry.c daemon/symbols/inquiry.h \
	daemon/symbols/kallsyms.c daemon/symbols/kallsyms.h \
	daemon/symbols/kernel_map.c daemon/symbols/kernel_map.h \
	daemon/symbols/kernel_module.c daemon/symbols/kernel_module.h \
	daemon/symbols/line_index.c daemon/symbols/line_index.h \
	daemon/symbols/name_source.h \
	daemon/symbols/namer.c daemon/symbols/namer.h \
	daemon/symbols/names_protocol.h \
	daemon/symbols/names_worker.c daemon/symbols/names_worker.h \
	daemon/symbols/packed_ranges.c daemon/symbols/packed_ranges.h \
	daemon/symbols/plt.c \
	daemon/symbols/unit_tree.c daemon/symbols/unit_tree.h \
	daemon/symbols/unwind_ranges.c
SYMBOLS_LAYER = libsymbols.a $(ELF_LIBS) $(PROFILE_LAYER)

pkglibexec_PROGRAMS += profd-worker
profd_worker_SOURCES = daemon/worker/main.c
profd_worker_LDADD = $(SYMBOLS_LAYER)

pkglibexec_PROGRAMS += profd-keeper
profd_keeper_SOURCES = \
	daemon/keeper/amend_service.c daemon/keeper/amend_service.h \
	daemon/keeper/kernel_frames.c daemon/keeper/kernel_frames.h \
	daemon/keeper/main.c \
	daemon/keeper/sampler_link.c daemon/keeper/sampler_link.h \
	daemon/keeper/user_frames.c daemon/keeper/user_frames.h
profd_keeper_LDADD = libsymbols.a $(STORAGE_LAYER)

if HAVE_HTTP
pkglibexec_PROGRAMS += profd-debuginfod
endif
profd_debuginfod_SOURCES = daemon/symbols/debuginfod_main.c
profd_debuginfod_LDADD = $(COMMON_LAYER) $(CURL_LIBS)

pkglibexec_PROGRAMS += profd-symbolize
profd_symbolize_SOURCES = \
	daemon/symbolize/history.c daemon/symbolize/history.h \
	daemon/symbolize/main.c \
	daemon/symbolize/offers.c daemon/symbolize/offers.h
profd_symbolize_LDADD = libsymbols.a $(STORAGE_LAYER)

noinst_PROGRAMS = name-offsets
name_offsets_SOURCES = tests/tools/name_offsets.c
name_offsets_LDADD = libsymbols.a $(PROFILE_LAYER)

noinst_PROGRAMS += make-recording
make_recording_SOURCES = tests/tools/make_recording.c
make_recording_LDADD = $(STORAGE_LAYER)

noinst_PROGRAMS += make-history
make_history_SOURCES = tests/tools/make_history.c
make_history_LDADD = $(STORAGE_LAYER)

check_PROGRAMS += demangle_test functions_test kernel_frames_test
TESTS += demangle_test functions_test kernel_frames_test
demangle_test_SOURCES = tests/unit/demangle_test.c
demangle_test_LDADD = $(SYMBOLS_LAYER) $(CMOCKA_LIBS)
functions_test_SOURCES = tests/unit/functions_test.c
functions_test_LDADD = $(SYMBOLS_LAYER) $(CMOCKA_LIBS)
kernel_frames_test_SOURCES = tests/unit/kernel_frames_test.c daemon/keeper/kernel_frames.c
kernel_frames_test_LDADD = libsymbols.a $(STORAGE_LAYER) $(CMOCKA_LIBS)
