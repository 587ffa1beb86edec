noinst_LIBRARIES += libprofile.a
libprofile_a_SOURCES = profile/chunk.c profile/chunk.h profile/chunk_wire.c
