noinst_LIBRARIES += libprofile.a
libprofile_a_SOURCES = profile/chunk.c profile/chunk.h profile/chunk_wire.c
libprofile_a_SOURCES += profile/notices.h profile/profile.c profile/profile.h profile/selection.c profile/selection.h
libprofile_a_SOURCES += \
	profile/call_tree.c profile/call_tree.h \
	profile/demangle.c profile/demangle.h \
	profile/diff.c profile/diff.h \
	profile/formats.h profile/flame_write.c profile/folded_write.c profile/pprof_write.c \
	profile/speedscope_write.c \
	profile/import.c profile/import.h profile/importer.h profile/import_folded.c \
	profile/import_perf.c profile/import_pprof.c \
	profile/wording.c profile/wording.h
nodist_libprofile_a_SOURCES = profile/pprof.pb-c.c profile/pprof.pb-c.h
EXTRA_DIST += profile/pprof.proto profile/flame_svg.js
BUILT_SOURCES += profile/pprof.pb-c.c profile/pprof.pb-c.h profile/flame_svg.js.inc

profile/pprof.pb-c.c: profile/pprof.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. $(srcdir)/profile/pprof.proto
profile/pprof.pb-c.h: profile/pprof.pb-c.c
profile/flame_svg.js.inc: profile/flame_svg.js
	$(AM_V_GEN)$(MKDIR_P) $(@D) && cat $(srcdir)/profile/flame_svg.js | $(AS_C_BYTES) >$@
