noinst_LIBRARIES += libstorage.a
libstorage_a_SOURCES = storage/reader.h storage/writer.h
