libsampler_a_SOURCES += \
	daemon/runtime/code_list_open.c daemon/runtime/code_list_open.h \
	daemon/runtime/code_names.c daemon/runtime/code_names.h \
	daemon/runtime/go.c daemon/runtime/go.h \
	daemon/runtime/python.c daemon/runtime/python.h \
	daemon/runtime/python_codes.c daemon/runtime/python_codes.h \
	daemon/runtime/python_layout.c daemon/runtime/python_layout.h \
	daemon/runtime/python_lines.c daemon/runtime/python_lines.h \
	daemon/runtime/notes.h daemon/runtime/notes_abi.h \
	daemon/runtime/hotspot.c daemon/runtime/hotspot.h \
	daemon/runtime/hotspot_code.c daemon/runtime/hotspot_code.h \
	daemon/runtime/hotspot_method.c daemon/runtime/hotspot_method.h \
	daemon/runtime/hotspot_blob.c daemon/runtime/hotspot_blob.h \
	daemon/runtime/hotspot_vm.c daemon/runtime/hotspot_vm.h \
	daemon/runtime/hotspot_walk.c daemon/runtime/hotspot_walk.h \
	daemon/runtime/hotspot_aarch64.c daemon/runtime/hotspot_x86_64.c daemon/runtime/hotspot_arch.h \
	daemon/runtime/named_frame.c daemon/runtime/named_frame.h \
	daemon/runtime/perf_map.c daemon/runtime/perf_map.h \
	daemon/runtime/runtime.c daemon/runtime/runtime.h

profd_worker_SOURCES += \
	daemon/runtime/code_list.c daemon/runtime/code_list.h \
	daemon/runtime/code_ranges.c daemon/runtime/code_ranges.h \
	daemon/unwind/go_rules.c daemon/unwind/go_rules.h \
	daemon/unwind/symbol_search.c daemon/unwind/symbol_search.h
