AM_CPPFLAGS = -include $(top_builddir)/config.h -iquote $(top_srcdir) -iquote $(top_builddir) \
	-DSYSCONFDIR='"$(sysconfdir)"' -DLOCALSTATEDIR='"$(localstatedir)"' \
	-DRUNSTATEDIR='"$(runstatedir)"' -DSBINDIR='"$(sbindir)"' \
	-DPKGLIBEXECDIR='"$(pkglibexecdir)"' \
	$(BASE_CFLAGS) $(ELF_CFLAGS) $(STORE_CFLAGS) $(HTTPD_CFLAGS) $(CURL_CFLAGS) $(BPF_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral \
	-Wstrict-prototypes -Wmissing-prototypes -Wvla -Wno-unused-parameter \
	-fstack-protector-strong $(CHECK_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed -Wl,-z,relro,-z,now -Wl,--wrap=memfd_create,--wrap=getrandom,--wrap=statx
ARFLAGS = cr

# Each layer brings those below it; --as-needed keeps unused libraries out of a program.
COMMON_LAYER = libcommon.a $(BASE_LIBS) -lm
PROFILE_LAYER = libprofile.a $(IBERTY_LIBS) $(COMMON_LAYER) $(STORE_LIBS)
STORAGE_LAYER = libstorage.a $(PROFILE_LAYER)
QUERY_LAYER = libquery.a $(STORAGE_LAYER)

bin_PROGRAMS =
sbin_PROGRAMS =
pkglibexec_PROGRAMS =
noinst_LIBRARIES =
check_PROGRAMS =
TESTS =
BUILT_SOURCES =
dist_man_MANS =
CLEANFILES = $(BUILT_SOURCES)
EXTRA_DIST = LICENSE bootstrap scripts docs tests/run tests/count_results.py tests/packages tests/e2e tests/bench tests/workloads
EXTRA_DIST += debian tests/guests

include common/Makefile.inc
include profile/Makefile.inc
include storage/Makefile.inc
include query/Makefile.inc
include web/Makefile.inc
include ctl/Makefile.inc
include daemon/symbols/Makefile.inc
include daemon/Makefile.inc
include daemon/runtime/Makefile.inc
include systemd/Makefile.inc
include completion/Makefile.inc
include tests/fuzz/Makefile.inc

# For tests/run.
.PHONY: check-programs fuzz-program list-tests tidy
check-programs: all
	@$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS)
list-tests:
	@echo $(TESTS)

TIDY_FILES = $(filter-out %.pb-c.c,$(filter %.c,$(sort $(SOURCES)))) \
	$(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/tests/workloads/*.c $(srcdir)/tests/fuzz/*.c))
tidy: $(addsuffix .tidy,$(TIDY_FILES))
%.tidy: %
	clang-tidy --quiet $< -- -std=gnu11 $(DEFS) $(AM_CPPFLAGS)

# A directory in EXTRA_DIST is copied from the build tree as well as from the source.
dist-hook:
	chmod -R u+w $(distdir)/tests
	cd $(distdir)/tests && rm -rf bench/*.o bench/.deps bench/.dirstamp bench/generate_history \
		bench/replay/*.o bench/replay/.deps bench/replay/.dirstamp \
		*/__pycache__
