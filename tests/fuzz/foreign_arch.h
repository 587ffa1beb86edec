/* Comes before each file of a reader of ARM code, to give it that architecture's registers, and
 * names that differ from those of the other readers. */
#pragma once

/* The system's headers must see the real architecture. */
#include <elf.h>
#include <elfutils/libdw.h>
#include <gelf.h>
#include <glib.h>
#include <jansson.h>
#include <linux/types.h>
#include <stdint.h>
#include <string.h>
#include <systemd/sd-event.h>

#undef __x86_64__
#undef __aarch64__
#undef __arm__
#ifdef FUZZ_AARCH64
#define __aarch64__ 1
#define FOREIGN(name) aarch64_##name
#else
#define __arm__ 1
#define FOREIGN(name) arm_##name
#endif

#define code_follows_system_call FOREIGN(follows_system_call)
#define code_read FOREIGN(read)
#define code_rule FOREIGN(rule)
#define code_search FOREIGN(search)
#define hotspot_callers_of_compiled FOREIGN(hotspot_callers_of_compiled)
#define hotspot_callers_of_interpreter FOREIGN(hotspot_callers_of_interpreter)
#define hotspot_callers_of_stub FOREIGN(hotspot_callers_of_stub)
#define hotspot_follows_call FOREIGN(hotspot_follows_call)
#define hotspot_restore_native FOREIGN(hotspot_restore_native)
#define hotspot_walk FOREIGN(hotspot_walk)
#define java_stack_is_whole FOREIGN(java_stack_is_whole)
#define path_add FOREIGN(path_add)
#define path_branch FOREIGN(path_branch)
#define path_forget FOREIGN(path_forget)
#define path_return FOREIGN(path_return)
#define path_start FOREIGN(path_start)
#define path_to_rule FOREIGN(path_to_rule)
#define path_transfer FOREIGN(path_transfer)
