noinst_LIBRARIES += libquery.a
libquery_a_SOURCES = \
	query/advice.c query/advice.h query/doctor.c \
	query/annotate.c \
	query/database.c \
	query/diff.c \
	query/hosts.c \
	query/moment.c query/moment.h \
	query/processes.c \
	query/programs.c query/programs.h \
	query/query.h \
	query/request.c query/request.h \
	query/run.c query/run.h \
	query/scope.c \
	query/sheet.c query/sheet.h \
	query/stacks.c query/stacks.h \
	query/summary.c query/summary.h \
	query/timeline.c \
	query/top.c \
	query/tree.c

check_PROGRAMS += tests/unit/moment_test tests/unit/diff_test
TESTS += tests/unit/moment_test tests/unit/diff_test
tests_unit_moment_test_LDADD = $(QUERY_LAYER) $(CMOCKA_LIBS)
tests_unit_diff_test_LDADD = $(PROFILE_LAYER) $(CMOCKA_LIBS)
