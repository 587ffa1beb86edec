libsampler_a_SOURCES += \
	daemon/runtime/hotspot.c daemon/runtime/hotspot.h \
	daemon/runtime/hotspot_code.c daemon/runtime/hotspot_code.h \
	daemon/runtime/hotspot_method.c daemon/runtime/hotspot_method.h \
	daemon/runtime/hotspot_vm.c daemon/runtime/hotspot_vm.h \
	daemon/runtime/hotspot_walk.c daemon/runtime/hotspot_walk.h \
	daemon/runtime/hotspot_aarch64.c daemon/runtime/hotspot_x86_64.c daemon/runtime/hotspot_arch.h \
	daemon/runtime/named_frame.c daemon/runtime/named_frame.h \
	daemon/runtime/perf_map.c daemon/runtime/perf_map.h \
	daemon/runtime/runtime.c daemon/runtime/runtime.h

profd_worker_SOURCES += daemon/unwind/symbol_search.c daemon/unwind/symbol_search.h
