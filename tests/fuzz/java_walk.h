/* A walk of Java frames, which is built for this machine and for AArch64. */
#pragma once

#include "common/cursor.h"
#include "daemon/runtime/hotspot_vm.h"
#include "daemon/unwind/stack.h"

/* `state` is a byte of choices, the PC and the stack and frame pointers, then all the registers. */
bool java_stack_is_whole(HotspotVm *vm, Stack stack, Cursor state);
bool aarch64_java_stack_is_whole(HotspotVm *vm, Stack stack, Cursor state);
