"""Small inputs for the fuzz targets to start from. The targets write those that are the product's
own output."""
import struct

import elf_seeds
import hotspot_seed

SEPARATOR = b"\xfe|\xfe"
CONTAINER = "0123456789abcdef" * 4
EPOCH = 1704067200


def parts(*pieces):
    return SEPARATOR.join(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def words(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def text(*strings):
    return b"".join(bytes([len(string)]) + string.encode() for string in strings)


def clickhouse():
    """One bucket: its extent, cells, events, buckets, hosts, series, stacks and frames."""
    start, end, ten = EPOCH * 10**9, (EPOCH + 10) * 10**9, 10**10
    before = [words(start, end), b"", words(EPOCH // 3600 << 40, ten), b""]
    buckets = [text("cpu-clock"),
               words(EPOCH, start, end, ten, 1, 0, 10**7, 2, 5, 5, 5, 0, 0, ten // 2, 0, 1, 10**7),
               text("web1") + words(ten)]
    names = [words(7) + b"\2" + words(1, 2),
             b"".join(words(number) + text(name, "", "", "a.c", "/bin/a", "ab12")
                      + words(0, 6, 1, 2, 0) for number, name in ((1, "main"), (2, "hot_leaf")))]
    sums = words(7, 3, 3 * 10**7)
    return [
        parts("top\nsince=2d", *before, *buckets, words(0) + sums, *names),
        parts("top\nsince=2d\nby=line\nformat=table", *before, *buckets, words(0) + sums, *names),
        parts("flame\nsince=2d\ncomm=a", *before, text("a"), *buckets, words(0) + text("a") + sums,
              *names),
        parts("timeline\nsince=2d\nby=function\nstep=10m", *before, *buckets,
              words(0, EPOCH // 600) + sums, *names),
        parts("hosts\nsince=2d", *before, *buckets, words(0) + text("web1", "a=b") + sums[8:]),
        parts("sql\nquery=SELECT comm FROM samples", *before,
              '{"meta":[{"name":"a","type":"UInt64"},{"name":"b","type":"String"}],'
              '"data":[["1","x"],[null,[1.5]]]}'),
        parts("top", "Code: 60, e.displayText() = DB::Exception: no table"),
    ]


def perf_records():
    def task(kind, flags, *numbers):
        return bytes([kind, flags]) + struct.pack(f"<{len(numbers)}I", *numbers)

    records = [
        task(3, 0x21, 1, 1) + b"shell\0\0\0",
        task(10, 0, 1, 1) + words(0x400000, 0x2000, 0, 8, 99, 1, 5) + b"/bin/sh\0",
        task(7, 0, 2, 1, 2, 1),
        task(7, 0, 2, 2, 3, 2),
        task(3, 0, 2, 3) + b"worker\0\0",
        task(10, 5, 2, 2) + words(0x401000, 0x2000, 0, 0, 0, 0, 5) + b"//anon\0\0",
        task(19, 0) + words(5) + b"/a.scope\0\0\0\0\0\0\0\0",
        task(17, 0) + words(0xffff0000, 64 | 1 << 32) + b"bpf_one\0",
        task(2, 3) + words(1, 2),
        task(4, 8, 2, 1, 2, 1),
    ]
    head = task(9, 0, 1, 1) + words(5, 1000)
    kernel, user = 2**64 - 128, 2**64 - 512
    return [b"\x1f" + parts(*records, head + words(2, kernel, 9, 2, *range(1, 34), 8, 1, 8)),
            b"\x1f" + head + words(0, 2, *range(1, 18), 16, 1, 2, 16, 5),
            b"\0" + parts(*records, head + words(5, kernel, 9, user, 0x400010, 0x400020))]


def code_list():
    def record(kind, body):
        return struct.pack("<IIQ", kind, 16 + len(body), 0) + body

    return [
        parts("1000 40 JS:*get size /a b/c.js:12:34\n1020 80 LazyCompile:~ node:x:1:2\n1100 2",
              "0 stub\n0x1000 0x10 Script: file:///d.mjs:1:1\r\n"),
        "1000 40 instance void [Shop] Shop.Cart`1[int32]::Add(class A)[OptimizedTier1]\n",
        parts(struct.pack("<4sII28x", b"DTiJ", 1, 40)
              + record(0, words(1, 0x1000, 0x1000, 0x40, 1) + b"first\0code"),
              record(1, words(1, 0, 0x1000, 0x1100, 0x40, 1)) + record(2, b"")),
    ]


def python():
    table = b"xdebugpy" + words(*[8] * 80)
    frames = b"\1" + struct.pack("<QiIQiIQiI", 1, 2, 0, 0, 0, 40, 1, 300, 90)
    tables = {9: b"\0\1\x08\xff\xff\0\4\2", 10: b"\4\1\2\x80\6\xfe", 13: b"\xf1\x7f\x7f\1", 14: b"",
              11: b"\x80\0\xd8\4\x08\xe8\x45\1\xf0\2\0\1\2\xf8"}
    return [parts(bytes([version, 1]) + lines, "work", "Cart.work", "/a.py", frames,
                  b"\0\x11\x10\x20\x21\x18\x31", table) for version, lines in tables.items()]


PERF_SCRIPT = """# ========
my work  12/13 [001] 100.000100:    1001001 cpu-clock:pppH:
\tffffffff81000010 schedule+0x10 ([kernel.kallsyms])
\t            1a2b inner+0x4 (inlined)
\t            1a2b outer(int)+0x14 (/usr/bin/my (work))
  work.c:12
\t            1000 [unknown] (/lib/libc.so.6)

sh 7 125.5: 20 cycles:u:  4005d0 main+0x5 (/bin/sh)
sh 7 [000] 126.0: sched:sched_switch: prev_comm=sh
sh 7 127.0: PERF_RECORD_EXIT(7:7):(1:1)
"""

CONFIG = """\ufeff# comment\r
Frequency = 49Hz   # why
stack_size = "1M"
events = off-cpu, page-faults
listen = [::1]:7763
capture = perf
labels = role=web, region=eu
allow-plain-http = yes
retention-1h = 1d12h
fleet = https://db:8443/?database=x
host-name = 'a b'
state-dir = /a
[preset waits]
events = off-cpu
duration = 30s
"""

MAKERS = {
    "time": lambda: [
        "14:00", "2pm", "yesterday 14:00", "friday noon", "Jan 3 14:00:05", "1h30m ago", "now",
        "@1704067200.5", "2023-12-03T14:00:00.25+01:00", "2023/12/03 14:00 UTC", "3 December 2023",
        parts("Sun Oct 29 02:30:00 CEST 2023", "Europe/Berlin"), parts("midnight", "+05:30"),
        parts("2023-03-12 02:30", "EST5EDT,M3.2.0,M11.1.0")],
    "quantity": lambda: ["1h30m", "1.5 days", "250ms", "90", "1.5 GiB", "10kHz", "0-3,8"],
    "config": lambda: [CONFIG, "max-size=64M\ndebuginfod = http://a http://b\nlisten=off"],
    "event": lambda: ["CPU_clock", "r01c2", "cycles", "kprobe:vfs_read", "uprobe:./a:B<c>::d",
                      "usdt:/bin/a:b:c", "sched:sched_switch"],
    "demangle": lambda: [
        "_ZNSt6vectorIiSaIiEE9push_backERKi.isra.0", "_ZZ4mainENKUliE_clEi.cold",
        "_ZN1a1bB5cxx11Ev@@V1", "_ZN1AlsIiEERS_T_", "_ZThn8_N1AcvPFviEEv",
        "_ZN4core3fmt5write17h0123456789abcdefE.llvm.12", "_RNvCs1234_7mycrate4main",
        "_ZN12_GLOBAL__N_11fEv", "main.part.0"],
    "proc": lambda: [
        "00400000-00452000 r-xp 00001000 08:02 173521    /usr/bin/a b (deleted)\n"
        "7f00-7f10 rwxp 00000000 00:00 0 \n",
        "1 (a) b) R " + " ".join(map(str, range(30))), "Name:\ta\nUid:\t1\t2\t3\t4\n",
        f"4:cpu:/docker/{CONTAINER}\n1:name=systemd:/user@1.service/lxc.payload.a/b.service\n",
        f"0::/kubepods-pod0a1b2c3d_1111_2222_3333_444455556666.slice/crio-{CONTAINER}.scope\n",
        parts("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)")],
    "kallsyms": lambda: [parts(
        "1000 T _stext\n10f0 t __pfx_a\n1100 t a.isra.0\n1200 T __irq_text_start\n1400 T _etext\n"
        "2000 T _sinittext\n2100 T _einittext\na010 t work\t[alpha]\nb000 t bpf_prog_1\t[bpf]\n"
        "c000 t tramp\t[__builtin__ftrace]\n", "alpha 4096 0 - Live 0xa000\n", "0xa000\n",
        struct.pack("<III4s4s", 4, 4, 3, b"GNU", b"abcd"))],
    "position": lambda: [
        "[push]\nhost=a\nlabels=b=c\nsource=1\nstore=2\nfine-done=3\nfine-sending=4\ncoarse-done=1"
        "\ncoarse-sending=1\npushed-until=5\nunrolled-since=0\nunrolled-samples=0\nlost-chunks=0"],
    "folded": lambda: ["\ufeffsh;[truncated: file gone];libc.so+0x1a;read_[k] 12\r\n# a\nb 1.5e3"],
    "perf-script": lambda: [PERF_SCRIPT, "a 1 1.0: cpu-clock:\n\t10 b (c)\n"],
    "query": lambda: [
        "top\nsince=2d\npid=100,1000-2000\nuser=33\ncontainer=0123\nby=comm,thread\nformat=csv",
        "flame\nat=2024-01-01 00:00\nduration=5h\ntz=Europe/Berlin\nformat=html",
        "diff\nat=yesterday 04:00\nbase-since=2d\nformat=svg\nfail-above=5%",
        "sql\nquery=SELECT comm, sum(weight) FROM samples WHERE time > 5 AND pid IN (100, 'a')"
        " AND stack REGEXP 'a+' GROUP BY 1\nformat=table"],
    "clickhouse": clickhouse,
    "elf-names": lambda directory: elf_seeds.programs(directory, parts),
    "elf-rules": lambda directory: elf_seeds.programs(directory, parts),
    "gopclntab": elf_seeds.go_programs,
    "instructions": elf_seeds.code_of_each_machine,
    "probes": elf_seeds.probed,
    "code-list": code_list,
    "channel": lambda: [parts(struct.pack("<IIH", 1, 2, 7), b'\0\0{"a":1}' + bytes(12))],
    "perf-records": perf_records,
    "python": python,
    "hotspot": lambda: hotspot_seed.make(parts),
    "http": lambda: [
        "/api/v1/top?since=5m&comm=a%20b+c&x\nHost: localhost:7763\nOrigin: http://localhost:7763\n"
        "Authorization: Bearer open-sesame\nAccept-Encoding: br, gzip;q=0.5",
        "/?login=1\nHost: [::1]\nSec-Fetch-Site: none\nAuthorization: Basic YTpvcGVuLXNlc2FtZQ==",
        "/\nAuthorization: Bearer 1804153600000000000.ab"],
}


def make(target, directory):
    """A maker that has a parameter gets a directory to work in."""
    maker = MAKERS.get(target, lambda: [])
    return [parts(seed) for seed in maker(*[directory][:maker.__code__.co_argcount])]
