noinst_LIBRARIES += libquery.a
libquery_a_SOURCES =
