"""Names, inlined calls and lines of real compilers' output, against llvm-symbolizer's."""
import shutil
from pathlib import Path

import pytest

from harness import WORKLOADS, compile_workload
from naming import (SYMBOL, by_build_id, disagreements, function_named, functions_of,
                    name_addresses, names, output_of)

LIBC = Path(output_of("gcc", "-print-file-name=libc.so.6").strip()).resolve()
RUSTC = shutil.which("rustc", path="/usr/bin") or "rustc"


def test_aliases_have_their_usual_names():
    wanted = ["malloc", "free", "read", "pthread_create", "qsort"]
    exported = {function.name: function.address for function in functions_of(LIBC, "-D")}
    frames = name_addresses(LIBC, [exported[name] for name in wanted])
    assert [frame.calls[0].name for frame in frames] == wanted


def test_libc_agrees_with_llvm_symbolizer():
    debug_file = by_build_id(Path("/usr/lib/debug"), LIBC)
    if not debug_file.exists():
        pytest.skip("libc6-dbg is not installed")
    assert disagreements(LIBC, 10000, symbols=debug_file, pace="always-on")[10:] == []


@pytest.mark.parametrize("compiler, flags", [
    ("g++", ["-gdwarf-5"]), ("clang++", ["-gdwarf-5"]),
    ("g++", ["-gdwarf-4", "-gsplit-dwarf"]), ("clang++", ["-gdwarf-5", "-gsplit-dwarf"])])
def test_cxx_agrees_with_llvm_symbolizer(tmp_path, compiler, flags):
    compile_workload("names_containers.cpp", tmp_path / "p.o", "-c", *flags, compiler=compiler)
    output_of(compiler, "-o", tmp_path / "p", tmp_path / "p.o")
    assert disagreements(tmp_path / "p", 2000)[2:] == []
    if "-gsplit-dwarf" in flags:
        output_of("llvm-dwp", "-e", tmp_path / "p", "-o", tmp_path / "p.dwp")
        (tmp_path / "p.dwo").unlink()
        assert disagreements(tmp_path / "p", 1000)[1:] == []
        (tmp_path / "p.dwp").unlink()
        frame, = name_addresses(tmp_path / "p", [function_named(tmp_path / "p", "main").address])
        assert (frame.naming, names(frame)) == (SYMBOL, ["main"])
    else:
        main = function_named(tmp_path / "p", "main")
        frames = name_addresses(tmp_path / "p", range(main.address, main.address + main.size))
        assert "(anonymous namespace)::Tally::add" in {name for frame in frames
                                                       for name in names(frame)}


@pytest.mark.parametrize("flags, name", [
    ([], "names_spin::engine::Mill<T>::grind"),
    (["-Csymbol-mangling-version=v0"], "<names_spin::engine::Mill<u32>>::grind")])
def test_rust_agrees_with_llvm_symbolizer(tmp_path, flags, name):
    output_of(RUSTC, "-O", "-g", *flags, "-o", tmp_path / "p", WORKLOADS / "names_spin.rs")
    assert disagreements(tmp_path / "p", 2000)[2:] == []
    grind = next(function for function in functions_of(tmp_path / "p") if "grind" in function.name)
    call = name_addresses(tmp_path / "p", [grind.address])[0].calls[0]
    assert (call.name, call.linkage) == (name, grind.name)
