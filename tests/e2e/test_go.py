"""Go's frames: Debian's compiler always, and the one on PATH if that is another."""
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, WORKLOADS, record, share, wait_for
from runtime_helpers import (advice, count, hottest_line, in_order, is_whole, marked_line,
                             passing_through)

SOURCE = WORKLOADS / "runtime_go.go"
COMPILERS = sorted({os.path.realpath(path) for path in ("/usr/bin/go", shutil.which("go"))
                    if path and os.path.exists(path)})
STRIPPED = "-ldflags=-s -w"


def build(go, output, *flags):
    subprocess.run([go, "build", "-o", output, *flags, SOURCE], check=True,
                   env={**os.environ, "GOCACHE": str(BUILD.parent / "go-cache"), "CC": "gcc",
                        "CGO_ENABLED": "1"})
    return output


@pytest.mark.parametrize("go", COMPILERS)
@pytest.mark.parametrize("flags", [[], [STRIPPED]], ids=["plain", "stripped"])
def test_goroutines_are_whole_and_named(root, tmp_path, go, flags):
    db = tmp_path / "g.db"
    stacks = record(db, build(go, tmp_path / "program", *flags), 0.12)
    assert share(stacks, is_whole) > 0.95
    for frames in (["main.compute", "main.mix"], ["main.readClock", "time.Now", "clock_gettime"],
                   ["main.callC", "runtime.cgocall", "runtime.asmcgocall"],
                   ["main.allocate", "runtime.mallocgc"],
                   ["main.throughC", "runtime.cgocallback", "main.calledBack", "main.compute"]):
        assert count(stacks, in_order("runtime.goexit", "main.repeat", *frames)) > 15, frames
    on_system_stack = passing_through(stacks, "runtime.systemstack")
    assert share(on_system_stack, in_order("runtime.goexit", "runtime.systemstack")) > 0.7
    assert hottest_line(db, r"main\.mix") == marked_line(SOURCE)


@pytest.mark.parametrize("go", COMPILERS[:1])
def test_history_lets_go_of_a_program_and_names_its_next_run(cgroup, start_daemon, tmp_path, go):
    program = build(go, tmp_path / "program", STRIPPED)
    daemon = start_daemon(frequency=199)

    def is_held():
        daemon.folded()
        return any(str(program) in Path(f"/proc/{pid}/maps").read_text() for pid in daemon.pids())

    for _ in range(2):
        cgroup.run(program, 0.04)
        wait_for(lambda: not is_held(), "the file to be let go")
    stacks = daemon.folded()
    assert count(stacks, in_order("main.compute")) > 0
    assert count(stacks, lambda frames: "program+0x" in ";".join(frames)) < count(stacks, bool) / 3


@pytest.mark.parametrize("go", COMPILERS[:1])
def test_a_table_that_cannot_be_found_is_reported(root, tmp_path, go):
    program = build(go, tmp_path / "program")
    program.write_bytes(program.read_bytes().replace(b".gopclntab\0", b".unheardof\0"))
    stacks = record(tmp_path / "g.db", program, 0.05)
    assert count(stacks, in_order("main.compute")) > 30
    assert "Go 1.18 or later" in advice(tmp_path / "g.db")
