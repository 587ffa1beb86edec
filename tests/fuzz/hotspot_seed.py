"""The memory of a made-up HotSpot VM. The call stub has called an interpreted method, which has
called a compiled one with an inlined call, which has called a stub."""
import re
import struct
from collections import defaultdict
from pathlib import Path

RUNTIME = Path(__file__).resolve().parents[2] / "daemon" / "runtime"
WORLD, TABLES = 0x10000, 0x14000
SEGMENT_SHIFT = 7


class Memory(bytearray):
    def __init__(self, start):
        super().__init__()
        self.start = start

    def add(self, *items, align=8):
        """Each item is a word, text or bytes. Gives the address of the first."""
        self.extend(bytes(-len(self) % align))
        address = self.end
        for item in items:
            self.extend(struct.pack("<q", item) if isinstance(item, int)
                        else item.encode() + b"\0" if isinstance(item, str) else item)
        return address

    def put(self, address, *words):
        struct.pack_into(f"<{len(words)}q", self, address - self.start, *words)

    @property
    def end(self):
        return self.start + len(self)


class Vm:
    """Each field that profd looks for gets the next word of its type."""

    def __init__(self):
        self.wanted = re.findall(r'^ +(FIELD|STATIC|SIZE)\((\w+), "([^"]+)"(?:, "([^"]+)")?\)',
                                 (RUNTIME / "hotspot_vm.c").read_text(), re.M)
        self.world, self.at, sizes = Memory(WORLD), {}, defaultdict(int)
        for kind, member, type_name, _ in self.wanted:
            family = member.split("_")[0].replace("nmethod", "blob")
            if member in self.at:
                continue
            if kind == "STATIC":
                self.at[member] = self.world.add(0)
            else:
                self.at[member] = sizes[family]
                sizes[family] += 0 if kind == "SIZE" else 32 if type_name == "CodeHeap" else 8
        self.sizes = sizes

    def record(self, family, **fields):
        address = self.world.add(bytes(self.sizes[family]))
        self.fill(address, **fields)
        return address

    def fill(self, address, **fields):
        for member, value in fields.items():
            self.world.put(address + self.at[member], value)

    def symbol(self, text):
        address = self.world.add(bytes(self.at["symbol_body"]), text)
        self.fill(address, symbol_length=len(text))
        return address

    def tables(self):
        tables, entries = Memory(TABLES), {True: [], False: []}
        head = tables.add(bytes(80))
        names = {name: tables.add(name, align=1)
                 for name in sorted({name for item in self.wanted for name in item[2:]})}
        for kind, member, type_name, field in self.wanted:
            entries[kind == "SIZE"] += [names[type_name], names[field], self.at[member]]
        tables.put(head, tables.add(*entries[False], 0), 24, 0, 8, 16, 16,
                   tables.add(*entries[True], 0), 24, 0, 16)
        return bytes(tables)


def add_method(vm):
    world = vm.world
    names = [vm.symbol(text) for text in ("shop/Cart+0x01", "total", "Cart.java")]
    holder = vm.record("class", class_name=names[0])
    world.add(1 << 20, 0)
    pool = vm.record("pool", pool_holder=holder, pool_source_file=2)
    world.add(0, *names[1:])
    constant = vm.record("const", const_pool=pool, const_flags=1, const_code_length=8, const_name=1,
                         const_words=vm.sizes["const"] // 8 + 2)
    bytecode = world.add(bytes(8), b"\x03\x12\xff\x04\x07\0")
    return vm.record("method", method_const=constant), bytecode


def add_blob(vm, blocks, name, instructions, **fields):
    name_at = vm.world.add(name)
    blocks.append(vm.world.add(align=1 << SEGMENT_SHIFT))
    vm.record("block", block_used=1)
    blob = vm.record("blob", blob_name=name_at, blob_length=512, blob_frame_complete=5,
                     blob_frame_words=2, **fields)
    code = vm.world.add(instructions)
    vm.fill(blob, blob_code=code, blob_code_end=code + len(instructions), nmethod_entry=code)
    return blob, code


def add_counters(vm):
    start = vm.record("counters", counters_first=vm.sizes["counters"])
    size = vm.sizes["counter"]
    for name in "java.cls.unloadedClasses", "java.cls.loadedClasses", "sun.ci.totalCompiles":
        vm.record("counter", counter_length=size + 40, counter_value=size, counter_name=size + 8)
        vm.world.add(0, name.encode().ljust(32, b"\0"))
    vm.record("counter")
    return start


def make_one(parts, version):
    vm, blocks = Vm(), []
    world = vm.world
    method, bytecode = add_method(vm)
    heap_start = world.add(align=1 << SEGMENT_SHIFT)
    call_stub = world.add(0) + 6
    titles = ("method entry point", "invoke", "ireturn", "deoptimization entry")
    texts, codelets = [world.add(title) for title in titles], []
    for text in texts:
        codelets.append(vm.record("codelet", codelet_description=text,
                                  codelet_length=vm.sizes["codelet"] + 16))
        world.add(b"\x50\x55\x48\x8b\xec\x41\x55\x90\xc9\x41\x5d\x90\x41\xff\xe5\x90")
    queue = vm.record("queue", queue_buffer=codelets[0], queue_end=world.end - codelets[0])
    instructions = b"\x55\x48\x83\xec\x10\xe8\0\0\0\0\x48\x83\xc4\x10\x5d\xc3"
    compiled, code = add_blob(vm, blocks, "nmethod", instructions, nmethod_method=method,
                              nmethod_id=1)
    scopes = world.add(bytes(number + (version >= 20) for number in (0, 0, 1, 2, 1, 1, 3)))
    metadata, points = world.add(method), vm.record("point", point_pc=10, point_scope=4)
    vm.fill(compiled, nmethod_scopes=scopes, nmethod_metadata=metadata - compiled,
            nmethod_points=points - compiled, nmethod_points_end=world.end - compiled)
    world.add(bytes(compiled + 512 - world.end))
    _, stub = add_blob(vm, blocks, "StubRoutines (1)", instructions)
    heap_end = world.add(align=1 << SEGMENT_SHIFT)
    segment_map = world.add(bytes(
        min([at - block >> SEGMENT_SHIFT for block in blocks if block <= at], default=255)
        for at in range(heap_start, heap_end, 1 << SEGMENT_SHIFT)))
    heap = vm.record("heap", heap_shift=SEGMENT_SHIFT)
    vm.fill(heap + vm.at["heap_memory"], space_low=heap_start, space_limit=heap_end)
    vm.fill(heap + vm.at["heap_map"], space_low=segment_map)
    heaps = vm.record("array", array_length=1, array_data=world.add(heap))
    for member, value in {"version_at": version, "heaps_at": heaps, "interpreter_at": queue,
                          "call_stub_return_at": call_stub,
                          "counters_at": add_counters(vm)}.items():
        world.put(vm.at[member], value)

    sp = world.add()
    fp = sp + 13 * 8
    world.add(fp, code + 10, fp, codelets[1] + 20, bytecode + 2, bytecode + 2, 0, 0, 0, 0, method,
              0, fp + 16, fp + 32, call_stub, 0, 0, 0, 0x400000)
    places = [(1, stub + 10, sp), (0, code + 10, sp + 16), (1, code + 3, sp + 16),
              *((1, codelet + 20, sp + 32) for codelet in codelets[:3])]
    return [parts(struct.pack("<B3Q", *place, fp), bytes(world), vm.tables()) for place in places]


def make(parts):
    return make_one(parts, 17) + make_one(parts, 21)[:1]
