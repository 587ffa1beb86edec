libsampler_a_SOURCES += \
	daemon/runtime/named_frame.c daemon/runtime/named_frame.h \
	daemon/runtime/perf_map.c daemon/runtime/perf_map.h \
	daemon/runtime/runtime.c daemon/runtime/runtime.h

profd_worker_SOURCES += daemon/unwind/symbol_search.c daemon/unwind/symbol_search.h
