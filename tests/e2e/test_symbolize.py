"""profctl symbolize, on recordings as a board would have made them."""
import re

import pytest

from debuginfod_server import DebuginfodServer
from harness import BUILD, compile_workload, parse_folded, profctl
from naming import (build_bare, build_id, function_named, keep_debug_file, offsets_of, output_of)

INLINED = ["outer", "middle", "innermost"]
EXECUTABLE = ["-static", "-Wl,--entry=_stext,--unresolved-symbols=ignore-all"]


def make_recording(db, kind, path, identity, functions):
    """With a sample at every other byte of each function, given as (offset, size)."""
    lines = (f"{kind} {path} {identity} {offset:x} {start:x}\n" for start, size in functions
             for offset in range(start, start + size, 2))
    output_of(BUILD / "make-recording", db, input="".join(lines))
    return db


def recording_of(program, db, identity=None):
    outer = function_named(program, "outer")
    start, = offsets_of(program, [outer.address & ~1])
    return make_recording(db, "native", "/opt/app", identity or build_id(program),
                          [(start, outer.size)])


def stacks_of(db):
    folded = parse_folded(profctl("--db", db, "export", "--format", "folded").stdout)
    return [[frame.removesuffix("_[k]") for frame in frames[1:]] for frames, _ in folded]


def symbolize(db, *options, **keywords):
    return profctl("--db", db, "symbolize", *options, **keywords)


@pytest.fixture
def offered(tmp_path):
    (tmp_path / "offered" / "deep").mkdir(parents=True)
    (tmp_path / "offered" / "deep" / "loop").symlink_to(tmp_path)
    (tmp_path / "offered" / "notes.txt").write_text("not ELF")
    return tmp_path / "offered"


@pytest.mark.parametrize("target, flags", [("aarch64-linux-gnu", []),
                                           ("armv7-linux-gnueabihf", ["-mthumb"]),
                                           ("aarch64_be-linux-gnu", [])])
def test_a_program_of_another_architecture(tmp_path, offered, target, flags):
    program = build_bare(target, offered / "deep" / "any-name", *flags, *EXECUTABLE)
    db = recording_of(program, tmp_path / "db")
    assert all(stack[0].startswith("app+0x") for stack in stacks_of(db))
    assert "found no debug file for /opt/app" in symbolize(db).stdout
    assert re.search(r"Improved \d+ frames in 1 file", symbolize(db, "--symbols", offered).stdout)
    assert INLINED in stacks_of(db) and {stack[0] for stack in stacks_of(db)} == {"outer"}
    assert "No names improved" in symbolize(db, "--symbols", offered).stdout


@pytest.mark.parametrize("pie", ["-pie", "-no-pie"])
@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_a_debug_file_is_enough_without_the_program(tmp_path, offered, linker, pie):
    program = compile_workload("names_inline.c", tmp_path / "app", "-g", f"-fuse-ld={linker}",
                               "-Wl,--build-id", pie)
    db = recording_of(program, tmp_path / "db")
    symbolize(db, "--symbols", keep_debug_file(program, offered / "app.debug"))
    assert INLINED in stacks_of(db) and {stack[0] for stack in stacks_of(db)} == {"outer"}


def test_each_refused_file_is_listed_with_both_build_ids(tmp_path, offered):
    program = compile_workload("names_inline.c", tmp_path / "app", "-g")
    db = recording_of(program, tmp_path / "db")
    other = compile_workload("names_inline.c", offered / "app", "-g", "-DOUTER=other")
    keep_debug_file(other, offered / "deep" / "app.debug")
    before = stacks_of(db)
    report = symbolize(db, "--symbols", offered).stdout
    for file in (other, offered / "deep" / "app.debug"):
        assert (f"refused {file} for /opt/app: its build ID is {build_id(other)}, "
                f"not {build_id(program)}") in report
    assert stacks_of(db) == before


def test_a_program_with_no_build_id_must_have_the_same_shape(tmp_path, offered):
    flags = ["-g", "-Wl,--build-id=none"]
    program = compile_workload("names_inline.c", tmp_path / "app", *flags)
    db = recording_of(program, tmp_path / "db", "-")
    compile_workload("names_inline.c", offered / "app", *flags, "-O0")
    assert "not where the profiled ones were" in symbolize(db, "--symbols", offered).stdout
    assert "matched by name" in symbolize(db, "--symbols", program).stdout
    assert INLINED in stacks_of(db)


def test_vmlinux(tmp_path):
    kernel = build_bare("aarch64-linux-gnu", tmp_path / "image", *EXECUTABLE,
                        "-Wl,--image-base=0xffff800008000000")
    outer = function_named(kernel, "outer")
    db = make_recording(tmp_path / "db", "kernel", "[kernel]", build_id(kernel),
                        [(outer.address - function_named(kernel, "_stext").address, outer.size)])
    other = build_bare("aarch64-linux-gnu", tmp_path / "other", *EXECUTABLE)
    report = symbolize(db, "--vmlinux", other).stdout
    assert f"refused {other} for [kernel]" in report and build_id(kernel) in report
    symbolize(db, "--vmlinux", kernel)
    assert INLINED in stacks_of(db)


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "aarch64-linux-gnu",
                                    "armv7-linux-gnueabihf"])
def test_a_kernel_module(tmp_path, offered, target):
    module = build_bare(target, offered / "my-driver.ko", "-r", "-falign-functions=16")
    outer, seldom = function_named(module, "outer"), function_named(module, "seldom")
    text_size = int(re.search(r"\.text +(\d+)", output_of("llvm-size", "-A", module))[1])
    db = make_recording(tmp_path / "db", "kernel", "[my_driver]", build_id(module),
                        [(outer.address, outer.size), (-(-text_size // 16) * 16, seldom.size)])
    build_bare(target, offered / "deep" / "my-driver.ko", "-r", "-DOUTER=other")
    report = symbolize(db, "--symbols", offered).stdout
    assert f"refused {offered}/deep/my-driver.ko for [my_driver]" in report
    assert INLINED in stacks_of(db) and ["seldom", *INLINED[1:]] in stacks_of(db)


def test_debuginfod_is_asked_only_when_told(tmp_path, monkeypatch):
    program = compile_workload("names_inline.c", tmp_path / "app", "-g")
    db = recording_of(program, tmp_path / "db")
    contents = keep_debug_file(program, tmp_path / "app.debug").read_bytes()
    with DebuginfodServer({}) as empty, DebuginfodServer({build_id(program): contents}) as server:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("DEBUGINFOD_URLS", server.url)
        symbolize(db)
        assert server.asked == []
        symbolize(db, "--debuginfod", f"{empty.url} {server.url}/")
    assert INLINED in stacks_of(db) and empty.asked == server.asked == [build_id(program)]


@pytest.mark.parametrize("options, cause", [
    (["--symbols", "/nonexistent"], "No such file"), (["--vmlinux", "/etc/passwd"], "not an ELF"),
    (["--vmlinux", "/etc"], "directory"), (["--debuginfod", "gopher://localhost"], "http")])
def test_bad_input_gets_one_line(tmp_path, options, cause):
    db = make_recording(tmp_path / "db", "native", "/opt/app", "-", [(16, 4)])
    done = symbolize(db, *options, check=False)
    assert done.returncode != 0 and cause in done.stderr and done.stderr.count("\n") == 1


def test_a_missing_database_is_not_created(tmp_path):
    done = symbolize(tmp_path / "none.db", check=False)
    assert done.returncode != 0 and "none.db" in done.stderr and not list(tmp_path.iterdir())
