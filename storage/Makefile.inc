noinst_LIBRARIES += libstorage.a
libstorage_a_SOURCES = \
	storage/backlog.c storage/backlog.h \
	storage/bucket.c storage/bucket.h \
	storage/database.c storage/database.h \
	storage/descriptor_vfs.c storage/descriptor_vfs.h \
	storage/identity.c storage/identity.h \
	storage/name_batch.c storage/name_batch.h \
	storage/name_book.c storage/name_book.h \
	storage/name_sweep.c storage/name_sweep.h \
	storage/name_writer.c storage/name_writer.h \
	storage/pack.c storage/pack.h \
	storage/reader.c storage/reader.h \
	storage/rollup.c storage/rollup.h \
	storage/samples_table.c storage/samples_table.h \
	storage/scan.c storage/scan.h \
	storage/schema.c storage/schema.h \
	storage/segment.c storage/segment.h \
	storage/segment_writer.c storage/segment_writer.h \
	storage/select.c storage/select.h \
	storage/sql.c storage/sql.h \
	storage/sql_shape.c storage/sql_shape.h \
	storage/stack_namer.c storage/stack_namer.h \
	storage/store.c storage/store.h \
	storage/summary.c storage/summary.h \
	storage/upkeep.c storage/upkeep.h \
	storage/writable_file.c storage/writable_file.h \
	storage/writer.c storage/writer.h

STORE_FIXTURE = tests/unit/store_fixture.c tests/unit/store_fixture.h
STORE_TESTS = tests/unit/store_test tests/unit/store_upkeep_test tests/unit/store_faults_test
check_PROGRAMS += $(STORE_TESTS)
TESTS += $(STORE_TESTS)
EXTRA_DIST += tests/data/format-1.db
tests_unit_store_test_SOURCES = tests/unit/store_test.c $(STORE_FIXTURE)
tests_unit_store_test_LDADD = $(STORAGE_LAYER) $(CMOCKA_LIBS)
tests_unit_store_upkeep_test_SOURCES = tests/unit/store_upkeep_test.c $(STORE_FIXTURE)
tests_unit_store_upkeep_test_LDADD = $(STORAGE_LAYER) $(CMOCKA_LIBS)
tests_unit_store_faults_test_SOURCES = tests/unit/store_faults_test.c $(STORE_FIXTURE)
tests_unit_store_faults_test_LDADD = $(STORAGE_LAYER) $(CMOCKA_LIBS)

check_PROGRAMS += tests/bench/generate_history
tests_bench_generate_history_SOURCES = tests/bench/generate_history.c
tests_bench_generate_history_LDADD = $(STORAGE_LAYER)

libstorage_a_SOURCES += \
	storage/fleet/batch.c storage/fleet/batch.h \
	storage/fleet/clickhouse.c storage/fleet/clickhouse.h \
	storage/fleet/fleet.h \
	storage/fleet/plan.c storage/fleet/plan.h \
	storage/fleet/remote.h \
	storage/fleet/schema.c \
	storage/fleet/select.c \
	storage/fleet/sql.c \
	storage/fleet/stacks.c
if HAVE_HTTP
libstorage_a_SOURCES += storage/fleet/remote.c
else
libstorage_a_SOURCES += storage/fleet/no_remote.c
endif
