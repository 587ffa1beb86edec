noinst_LIBRARIES += libprofile.a
libprofile_a_SOURCES = profile/chunk.c profile/chunk.h profile/chunk_wire.c
libprofile_a_SOURCES += profile/profile.c profile/profile.h profile/selection.c profile/selection.h
