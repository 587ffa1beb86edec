"""The names worker on real files: every linker, compiler and way of keeping debug information."""
import lzma
import os
import random
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, WORKLOADS, compile_workload
from naming import (BAD_FILE, DEBUG_INFO, NO_FILE, STRIPPED, SYMBOL, build_bare, build_id,
                    by_build_id, disagreements, function_named, keep_debug_file,
                    name_addresses, name_offsets, names, offsets_of, output_of, parse_frame)

INLINED = ["outer", "middle", "innermost"]


def hot_offset(program):
    """An offset in the loop that is inlined into `outer`."""
    outer = function_named(program, "outer")
    offsets = offsets_of(program, range(outer.address, outer.address + outer.size))
    frames, _ = name_offsets(program, offsets)
    return next(offset for offset, frame in zip(offsets, frames) if names(frame) == INLINED)


def name_one(program, offset, **options):
    frames, complaints = name_offsets(program, [offset], **options)
    return frames[0], complaints


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return compile_workload("names_inline.c", tmp_path_factory.mktemp("built") / "program", "-g")


@pytest.fixture
def stripped(built, tmp_path):
    output_of("strip", "-o", tmp_path / "program", built)
    return tmp_path / "program"


@pytest.mark.parametrize("pie", ["-pie", "-no-pie"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_every_linker_gives_the_same_names(tmp_path, linker, pie):
    program = compile_workload("names_inline.c", tmp_path / "p", "-g", f"-fuse-ld={linker}", pie)
    frame, _ = name_one(program, hot_offset(program))
    source = (WORKLOADS / "names_inline.c").read_text().splitlines()
    assert [call.file for call in frame.calls] == [str(WORKLOADS / "names_inline.c")] * 3
    assert ["middle(" in source[frame.calls[0].line - 1],
            "hot line" in source[frame.calls[2].line - 1],
            "void OUTER(" in source[frame.calls[0].start_line - 1]] == [True] * 3
    outer = function_named(program, "outer")
    assert [frame.function_offset] == offsets_of(program, [outer.address])

    code = output_of("objdump", "-d", "--disassemble=outer", program)
    targets = {int(target, 16) for target in re.findall(r"(?:call|bl)\s+([0-9a-f]+) <", code)}
    assert [names(stub) for stub in name_addresses(program, targets)] == [["clock_gettime@plt"]]


@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "armv7-linux-gnueabihf"])
def test_stubs_and_lines_of_other_architectures(tmp_path, target):
    library = build_bare(target, tmp_path / "lib.so", "-shared", "-fPIC")
    assert disagreements(library, 200) == []
    start, size = (int(field, 16) for field in re.search(
        r" \.plt +\w+ +(\w+) \w+ (\w+)", output_of("readelf", "-SW", library)).groups())
    stubs = name_addresses(library, range(start, start + size, 4))
    assert "elsewhere@plt" in {name for stub in stubs for name in names(stub)}


@pytest.mark.parametrize("how", [["--strip-all"], ["--strip-debug", "--strip-symbol=outer"]])
def test_a_stripped_function_is_its_start_and_never_its_neighbour(built, tmp_path, how):
    output_of("strip", *how, "-o", tmp_path / "p", built)
    frame, _ = name_one(tmp_path / "p", hot_offset(built))
    start, = offsets_of(built, [function_named(built, "outer").address])
    assert frame == (STRIPPED, start, [])


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_dwarf(built, tmp_path, method):
    output_of("objcopy", f"--compress-debug-sections={method}", built, tmp_path / "p")
    assert names(name_one(tmp_path / "p", hot_offset(built))[0]) == INLINED


def test_dwarf_shared_by_dwz(built, tmp_path):
    shutil.copy(built, tmp_path / "one")
    compile_workload("names_inline.c", tmp_path / "two", "-g", "-DOUTER=other")
    output_of("dwz", "-m", "shared", "one", "two", cwd=tmp_path)
    assert names(name_one(tmp_path / "one", hot_offset(built))[0]) == INLINED
    (tmp_path / "shared").unlink()
    frame, complaints = name_one(tmp_path / "one", hot_offset(built))
    assert (frame.naming, names(frame)) == (SYMBOL, ["outer"]) and "dwz" in complaints


@pytest.fixture
def two_units(tmp_path):
    """A program, and an offset in each of its compilation units."""
    other = compile_workload("spin.c", tmp_path / "o.o", "-g", "-c", "-Dmain=second", "-Douter=o")
    program = compile_workload("names_inline.c", tmp_path / "p", "-g", other)
    second, = offsets_of(program, [function_named(program, "second").address])
    return program, hot_offset(program), second


def test_units_are_indexed_after_the_file_was_let_go(two_units):
    program, first, second = two_units
    frames, _ = name_offsets(program, [first], [second], pace="always-on")
    assert [frame.naming for frame in frames] == [DEBUG_INFO] * 2


@pytest.mark.parametrize("place", ["{program}.debug", "{directory}/.debug/program.debug",
                                   "{debug_dir}{program}.debug", "{by_id}"])
def test_debug_files_are_found(built, stripped, tmp_path, place):
    debug_dir = tmp_path / "debug"
    debug_file = keep_debug_file(built, Path(place.format(
        program=stripped, directory=tmp_path, debug_dir=debug_dir,
        by_id=by_build_id(debug_dir, built))))
    if place != "{by_id}":
        output_of("objcopy", f"--add-gnu-debuglink={debug_file}", stripped)
    assert names(name_one(stripped, hot_offset(built), debug_dir=debug_dir)[0]) == INLINED


def test_a_debug_file_of_another_build_is_refused(built, stripped, tmp_path):
    other = compile_workload("names_inline.c", tmp_path / "other", "-g", "-DOUTER=other")
    keep_debug_file(other, by_build_id(tmp_path, built))
    frame, complaints = name_one(stripped, hot_offset(built), debug_dir=tmp_path)
    assert frame.naming == STRIPPED
    assert build_id(built) in complaints and build_id(other) in complaints


def test_without_a_build_id_the_checksum_decides(tmp_path):
    program = compile_workload("names_inline.c", tmp_path / "p", "-g", "-Wl,--build-id=none")
    offset = hot_offset(program)
    debug_file = keep_debug_file(program, tmp_path / "p.debug")
    output_of("objcopy", "--strip-all", f"--add-gnu-debuglink={debug_file}", program)
    assert names(name_one(program, offset)[0]) == INLINED
    debug_file.write_bytes(debug_file.read_bytes() + b"\0")
    frame, complaints = name_one(program, offset)
    assert frame.naming == STRIPPED and "checksum" in complaints


def test_mini_debug_info(built, stripped, tmp_path):
    mini = keep_debug_file(built, tmp_path / "mini")
    output_of("objcopy", "--strip-all", "--keep-symbol=outer", mini)
    mini.write_bytes(lzma.compress(mini.read_bytes()))
    output_of("objcopy", f"--add-section=.gnu_debugdata={mini}", stripped)
    frame, _ = name_one(stripped, hot_offset(built))
    assert (frame.naming, names(frame)) == (SYMBOL, ["outer"])


def section_extent(program, name):
    found = re.search(rf" {re.escape(name)} +\w+ +\w+ (\w+) (\w+)",
                      output_of("readelf", "-SW", program))
    return int(found[1], 16), int(found[2], 16)


def test_dwarf_too_large_to_decompress_leaves_the_symbols(built, tmp_path):
    output_of("objcopy", "--compress-debug-sections=zlib", built, tmp_path / "p")
    contents = bytearray((tmp_path / "p").read_bytes())
    start, _ = section_extent(tmp_path / "p", ".debug_info")
    contents[start + 8:start + 16] = (500 << 20).to_bytes(8, "little")
    (tmp_path / "p").write_bytes(contents)
    frames, complaints = name_offsets(tmp_path / "p", *[[hot_offset(built)]] * 3, pace="always-on")
    assert [(frame.naming, names(frame)) for frame in frames] == [(SYMBOL, ["outer"])] * 3
    assert complaints.count("too large") == 1


@pytest.mark.skipif(b"__asan_init" in (BUILD / "profd-worker").read_bytes(),
                    reason="the worker's memory is not capped under AddressSanitizer")
def test_dwarf_beyond_the_memory_cap_leaves_the_symbols(built, tmp_path):
    start, size = section_extent(built, ".debug_line")
    # Each of these bytes is a row of the line table, which takes libdw dozens of bytes.
    table = built.read_bytes()[start + 4:start + size] + b"\x20" * 10**7
    (tmp_path / "lines").write_bytes(len(table).to_bytes(4, "little") + table)
    output_of("objcopy", f"--update-section=.debug_line={tmp_path}/lines", built, tmp_path / "p")
    frame, _ = name_one(tmp_path / "p", hot_offset(built), pace="always-on")
    assert (frame.naming, names(frame)) == (SYMBOL, ["outer"])


def start_namer(*arguments):
    return subprocess.Popen([BUILD / "name-offsets", *arguments], stdin=subprocess.PIPE,
                            stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def ask(namer, offset):
    print(f"{offset:x}\n", file=namer.stdin, flush=True)
    return parse_frame(namer.stdout.readline())


def test_a_debug_file_that_kills_the_worker_is_not_tried_again(two_units, tmp_path):
    program, first, second = two_units
    debug_file = keep_debug_file(program, by_build_id(tmp_path, program))
    output_of("strip", "--strip-debug", program)
    contents = debug_file.read_bytes()
    with start_namer(program, "recording", tmp_path) as namer:
        assert ask(namer, first).naming == DEBUG_INFO
        debug_file.write_bytes(b"")  # The worker has it mapped, and gets SIGBUS.
        assert names(ask(namer, second)) == ["second"]
        debug_file.write_bytes(contents)
        assert ask(namer, first).naming == SYMBOL
        assert namer.communicate()[1].count("its DWARF is damaged") == 1


def test_a_worker_that_stalls_is_given_up(built):
    with start_namer(built, "always-on") as namer:
        assert names(ask(namer, hot_offset(built))) == INLINED
        os.kill(int(output_of("ps", "-o", "pid=", "--ppid", namer.pid)), signal.SIGSTOP)
        assert [ask(namer, hot_offset(built)).naming for _ in range(2)] == [NO_FILE] * 2
        assert namer.communicate()[1].count("takes too long") == 1


def test_a_discarded_function_lends_no_lines(tmp_path):
    source = tmp_path / "p.c"
    source.write_text("volatile int v;\nint main(void) { v = 1; v = 2; v = 3; v = 4; return v; }\n"
                      "void unused(void) {\n" + "v++;\n" * 1000 + "}\n")
    program = compile_workload(source, tmp_path / "p", "-g", "-ffunction-sections",
                               "-Wl,--gc-sections")
    main = function_named(program, "main")
    frames = name_addresses(program, range(main.address, main.address + main.size))
    assert {(call.name, call.line) for frame in frames for call in frame.calls} <= {("main", 0),
                                                                                    ("main", 2)}


@pytest.mark.parametrize("length", [0, 3, 64, 4500])
def test_a_truncated_file_is_called_damaged(built, tmp_path, length):
    (tmp_path / "p").write_bytes(built.read_bytes()[:length])
    assert name_one(tmp_path / "p", hot_offset(built))[0].naming == BAD_FILE


def test_damaged_files_always_get_an_answer(built, tmp_path):
    rng = random.Random(3)
    sound = built.read_bytes()
    offset = hot_offset(built)
    dwarf = [section_extent(built, f".debug_{name}") for name in ("info", "abbrev", "line")]
    others = [section_extent(built, name) for name in (".symtab", ".eh_frame", ".rela.plt")]
    headers = [(16, 1000), (len(sound) - 2400, 2400)]
    for start, size in (dwarf + others + headers) * 8:
        contents = bytearray(sound)
        for _ in range(12):
            contents[start + rng.randrange(size)] = rng.choice([0, 255, rng.randrange(256)])
        (tmp_path / "p").write_bytes(contents)
        frame, _ = name_one(tmp_path / "p", offset, pace="always-on")
        assert frame.function_offset <= offset
        assert (start, size) not in dwarf or names(frame)[0] == "outer"
