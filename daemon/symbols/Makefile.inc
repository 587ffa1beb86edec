noinst_LIBRARIES += libsymbols.a
libsymbols_a_SOURCES = \
	daemon/symbols/dwarf_view.c daemon/symbols/dwarf_view.h \
	daemon/symbols/elf_file.c daemon/symbols/elf_file.h \
	daemon/symbols/names_worker.c daemon/symbols/names_worker.h
SYMBOLS_LAYER = libsymbols.a $(ELF_LIBS) $(IBERTY_LIBS) $(COMMON_LAYER)

pkglibexec_PROGRAMS += profd-worker
profd_worker_SOURCES = daemon/worker/main.c
profd_worker_LDADD = $(SYMBOLS_LAYER)
