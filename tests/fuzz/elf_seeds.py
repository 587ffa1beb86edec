"""ELF files of a few kilobytes, with each kind of table that profd reads."""
import subprocess

PROGRAM = """
extern int imported(int);
namespace shop { template <class T> struct Cart {
    static inline __attribute__((always_inline)) T add(T n) { return imported(n) * 3; }
    __attribute__((noinline)) static T total(T n) { return n > 9 ? add(n) + add(n + 1) : 0; }
}; }
extern "C" int _stext(int n) {
    alignas(64) volatile char realigned[n];
    realigned[0] = __builtin_expect(n == 5, 0) ? (__builtin_trap(), 0) : n;
    return shop::Cart<int>::total(realigned[0]) + 1;
}
"""
PROBED = '#include <sys/sdt.h>\nvoid probed(int n) { DTRACE_PROBE1(shop, sale, n); }\n'
SMALL = ["-shared", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16"]

# The header, names, files, values, one function with an inlined call, and the runtime's moduledata.
GO = """
.text
code: .fill 64, 1, 0x90
.section .gopclntab, "a"
head: .long {magic}; .byte 0, 0, 1, 8
    .quad 1, 1, 0, names - head, units - head, files - head, values - head, index - head
names: .asciz "main.outer"
inner: .asciz "main.inner"
units: .long 0
files: .asciz "/a/main.go"
values: .byte 0
sizes: .byte 2, 4, 32, 56, 31, 4, 0
file: .byte 2, 64, 0
lines: .byte 22, 16, 4, 48, 0
inlined: .byte 0, 16, 2, 16, 1, 32, 0
    .balign 4
index: .long 0, record - index, 64
record: .long 0, 0, 0, 0, sizes - values, file - values, lines - values, 3, 0 {start_line}
    .byte 0, 0, 0, 4
    .long 0, 0, inlined - values, -1, -1, -1, 0
tree: .long {call}
.section .noptrdata, "aw"
    .quad head, names; .fill 20, 8, 0; .quad code; .fill 15, 8, 0; .quad tree, 0, tree
"""


def build(directory, command, source):
    subprocess.run([*command, "-O2", "-fPIC", f"-ffile-prefix-map={directory}=/src", "-o", "seed",
                    "-"], input=source, text=True, cwd=directory, check=True)
    return (directory / "seed").read_bytes()


def programs(directory, parts):
    def cxx(compiler, *flags):
        return build(directory, [compiler, "-xc++", "-frandom-seed=1", *flags], PROGRAM)

    def paced(file, choice):
        return file[:15] + bytes([choice]) + file[16:]

    def objcopy(*arguments):
        subprocess.run(["objcopy", *arguments], cwd=directory, check=True)
        return (directory / arguments[-1]).read_bytes()

    whole = cxx("gcc", "-g", *SMALL)
    debug = objcopy("--only-keep-debug", "seed", "seed.debug")
    stripped = objcopy("--strip-all", "--add-gnu-debuglink=seed.debug", "seed", "stripped")
    objcopy("--strip-debug", "seed.debug", "symbols")
    subprocess.run(["xz", "--force", "symbols"], cwd=directory, check=True)
    seeds = [whole, paced(whole, 1), parts(stripped, debug),
             objcopy("--add-section", ".gnu_debugdata=symbols.xz", "stripped", "embedded"),
             objcopy("--compress-debug-sections=zstd", "seed", "compressed"),
             paced(cxx("clang", "-gdwarf-4", "-fno-asynchronous-unwind-tables", "-fno-exceptions",
                       *SMALL), 1),
             paced(cxx("gcc", "-g", "-c"), 2)]
    cxx("clang", "-g", "-gsplit-dwarf", "-c")
    subprocess.run(["gcc", *SMALL, "-o", "split", "seed"], cwd=directory, check=True)
    return seeds + [parts(*((directory / name).read_bytes() for name in ("split", "seed.dwo")))]


def go_programs(directory):
    return [build(directory, ["gcc", "-xassembler", *SMALL], GO.format(**version)) for version in (
        {"magic": "0xfffffff0", "start_line": "", "call": "0, 0, 0, inner - names, 4"},
        {"magic": "0xfffffff1", "start_line": ", 7", "call": "0, inner - names, 4, 20"})]


def code_of_each_machine(directory):
    machines = (["--target=x86_64-linux-gnu"], ["--target=aarch64-linux-gnu"],
                ["--target=armv7-linux-gnueabihf", "-marm"],
                ["--target=armv7-linux-gnueabihf", "-mthumb"])
    return [build(directory, ["clang", *machine, "-fuse-ld=lld", "-xc++", "-s", *SMALL], PROGRAM)
            for machine in machines]


def probed(directory):
    return [build(directory, ["gcc", "-xc", *SMALL], PROBED)]
