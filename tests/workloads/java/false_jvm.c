/* A program to be named libjvm.so. It exports HotSpot's tables, with VERSION as the only fact in
 * them, and spins in a function that generated code has called.
 * Usage: libjvm.so VERSION [endless] */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

typedef struct {
    const char *type, *field;
    uint64_t offset;
    const void *address;
} Entry;

enum { N_ENTRIES = 100000 };
static int version;
static Entry entries[N_ENTRIES] = {{"Abstract_VM_Version", "_vm_major_version", 0, &version}};

Entry *gHotSpotVMStructs = entries, *gHotSpotVMTypes = entries;
uint64_t gHotSpotVMStructEntryArrayStride = sizeof(Entry);
uint64_t gHotSpotVMStructEntryTypeNameOffset = offsetof(Entry, type);
uint64_t gHotSpotVMStructEntryFieldNameOffset = offsetof(Entry, field);
uint64_t gHotSpotVMStructEntryOffsetOffset = offsetof(Entry, offset);
uint64_t gHotSpotVMStructEntryAddressOffset = offsetof(Entry, address);
uint64_t gHotSpotVMTypeEntryArrayStride = sizeof(Entry);
uint64_t gHotSpotVMTypeEntryTypeNameOffset = offsetof(Entry, type);
uint64_t gHotSpotVMTypeEntrySizeOffset = offsetof(Entry, offset);

static void spin_in_vm(void) {
    while (clock() < CLOCKS_PER_SEC / 2)
        for (volatile int i = 0; i < 1000000; i++)
            continue;
}

int main(int argc, char **argv) {
#ifdef __x86_64__
    static const uint8_t call_argument[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
#else
    static const uint32_t call_argument[] = {0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif
    version = (int)strtol(argv[1], NULL, 10);
    for (int i = 1; argc > 2 && i < N_ENTRIES; i++)
        entries[i] = (Entry){"CodeBlob", i % 2 ? "_size" : (char *)&version + (1 << 30), ~0U, NULL};
    char *code =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, call_argument, sizeof(call_argument));
    __builtin___clear_cache(code, code + sizeof(call_argument));
    ((void (*)(void (*)(void)))code)(spin_in_vm);
    return 0;
}
