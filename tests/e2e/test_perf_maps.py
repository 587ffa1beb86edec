"""Generated code that is listed in a perf map or a jitdump file."""
import json
import os
import platform
import shutil
import struct
import subprocess
import time
from pathlib import Path

import pytest

from harness import WORKLOADS, Cgroup, Daemon, compile_workload, record, share, wait_for
from runtime_helpers import advice, count, hottest_line, in_order, is_whole, stopped

NODE_SCRIPT = WORKLOADS / "runtime_node.js"
UNNAMED = "[jit]+0x0"
NOBODY = 65534


class Jit:
    """A running tests/workloads/runtime_jit.c."""

    def __init__(self, daemon, process, name):
        self.daemon, self.process, self.name = daemon, process, name
        pid, address = process.stdout.readline().split()
        self.address = int(address, 16)
        self.map = Path(f"/proc/{process.pid}/root/tmp/perf-{pid}.map")

    def line(self, name, offset=0, size=64):
        return f"{self.address + offset:x} {size:x} {name}\n"

    def append(self, text):
        with self.map.open("a") as file:
            file.write(text)

    def run(self, to_map=""):
        print(to_map, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n"

    def names(self):
        """What its generated code has been called so far."""
        stacks = self.daemon.folded("--comm", self.name)
        assert not stacks or share(stacks, is_whole) > 0.9
        called = {frames[frames.index("main") + 1] for frames, _ in stacks if "main" in frames[:-1]}
        return {name for name in called if name == UNNAMED or name.startswith("made")}

    def run_until_named(self, name):
        wait_for(lambda: self.run() or name in self.names(), name)


@pytest.fixture(scope="module")
def start_jit(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("sampling needs root")
    directory = tmp_path_factory.mktemp("jit")
    program = compile_workload("runtime_jit.c", directory / "jit")
    with Cgroup() as cgroup, Daemon(directory, cgroup, frequency=499) as daemon:
        def start(name, *wrapper, redirect=""):
            """Each has a /tmp of its own."""
            (directory / name).write_bytes(program.read_bytes())
            (directory / name).chmod(0o755)
            process = cgroup.start("unshare", "--mount", *wrapper, "sh", "-c",
                                   f"mount -t tmpfs none /tmp && exec ./{name} 0.05 {redirect}",
                                   cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                   text=True)
            return Jit(daemon, process, name)
        yield start


def test_the_newest_entry_wins_as_the_map_grows(start_jit):
    jit = start_jit("growing", "--pid", "--fork")
    assert jit.map.name == "perf-1.map"
    jit.append("nonsense\n\n" + jit.line("made_old", -100, 4000) + "x" * 200000 + "\n"
               + "0x" + jit.line("made first\r") + jit.line("made_beside", 64)
               + jit.line("made_half_writ")[:-1])
    jit.run_until_named("made first")
    jit.append("ten\n")
    jit.run_until_named("made_half_written")
    assert jit.names() - {UNNAMED} == {"made first", "made_half_written"}
    jit.map.write_text(jit.line("made_anew"))
    jit.run_until_named("made_anew")


def test_a_sample_never_gets_the_name_of_later_code(start_jit):
    jit = start_jit("reusing")
    jit.append(jit.line("made_before"))
    jit.run_until_named("made_before")
    jit.run()
    jit.append(jit.line("made_after"))
    time.sleep(1.2)  # For the daemon to read those samples.
    assert "made_after" not in jit.names()


def test_code_that_came_and_went_between_readings_does_not_get_the_next_name(start_jit):
    jit = start_jit("brief")
    jit.append(jit.line("made_elsewhere", 4096))
    jit.run_until_named(UNNAMED)
    with stopped(jit.daemon):
        jit.append(jit.line("made_briefly"))
        jit.run()
        jit.append(jit.line("made_after"))
    time.sleep(1.2)  # For the daemon to read those samples.
    assert "made_after" not in jit.names()
    jit.run_until_named("made_after")


def test_node_s_code_keeps_its_name_however_soon_it_is_replaced(start_jit):
    jit = start_jit("node", redirect="3>>/tmp/perf-$$.map")
    if jit.daemon.json("status")["capture"] != "bpf":
        pytest.skip("only BPF capture sees how long a map is")
    jit.append(jit.line("made_first"))
    jit.run_until_named("made_first")
    before = jit.names()
    names = [f"made_{n}" for n in range(4)]
    with stopped(jit.daemon):
        for n, name in enumerate(names):
            jit.append(jit.line(name, -n, 64 + n))
            jit.run()
        jit.append(jit.line("made_after"))
    time.sleep(1.2)  # For the daemon to read those samples.
    assert jit.names() - before == set(names)


def test_a_map_may_have_more_lines_than_are_kept(start_jit):
    jit = start_jit("million")
    jit.append("".join(f"{(n * 7919 % 1200007) << 8:x} 80 made_other\n" for n in range(1200000))
               + jit.line("made_last"))
    jit.run_until_named("made_last")
    assert jit.names() - {UNNAMED} == {"made_last"}


def test_only_the_process_s_own_regular_file_is_read(start_jit):
    jits = fifo, link, hard_link, foreign, stale = [
        start_jit(name) for name in ("fifo", "link", "hard-link", "foreign", "stale")]
    os.mkfifo(fifo.map)
    for jit in link, hard_link:
        jit.map.with_name("other").write_text(jit.line("made_elsewhere"))
    link.map.symlink_to("other")
    os.link(hard_link.map.with_name("other"), hard_link.map)
    foreign.append(foreign.line("made_by_another"))
    os.chown(foreign.map, NOBODY, NOBODY)
    stale.append(stale.line("made_long_ago"))
    os.utime(stale.map, (time.time() - 3600,) * 2)
    for jit in jits:
        jit.run()
    for jit in jits:
        assert wait_for(jit.names, "samples") == {UNNAMED}, jit.name


def entry(kind, body):
    return struct.pack("IIQ", kind, 16 + len(body), time.monotonic_ns()) + body


def load(address, name, size=64):
    return entry(0, struct.pack("IIQQQQ", 0, 0, address, address, size, 0) + name + b"\0"
                 + bytes(size))


def start_dump(jit, entries):
    """Gives the file, which is not buffered."""
    dump = jit.map.with_name("jit-7.dump").open("wb", buffering=0)
    dump.write(struct.pack("6I2Q", 0x4a695444, 1, 40, 62, 0, 7, 0, 0) + entries)
    jit.run("/tmp/jit-7.dump")
    return dump


def test_a_jitdump_is_followed_through_moves(start_jit):
    jit = start_jit("dumping")
    with start_dump(jit, load(4096, b"made_to_move", 100000) + entry(2, bytes(30))
                    + load(jit.address, b"made_in_place")) as dump:
        jit.run_until_named("made_in_place")
        dump.write(entry(1, struct.pack("IIQQQQQ", 0, 0, jit.address, 4096, jit.address, 64, 0)))
        jit.run_until_named("made_to_move")


def test_a_buffered_jitdump_names_only_samples_that_it_has_caught_up_with(start_jit):
    jit = start_jit("buffering")
    written = load(jit.address, b"made_stale") + load(4096, b"made_elsewhere")
    with start_dump(jit, written[:-20]) as dump:
        held_back = written[-20:] + load(jit.address, b"made_fresh")
        jit.run()
        assert wait_for(jit.names, "samples") == {UNNAMED}
        dump.write(held_back + (later := load(8192, b"made_later"))[:-20])
        with stopped(jit.daemon):
            jit.run()
            dump.write(later[-20:] + load(12288, b"made_last")[:-20])
        wait_for(lambda: "made_fresh" in jit.names(), "the name")
    assert "made_stale" not in jit.names()


def record_node(tmp_path, *flags):
    """In a /tmp of its own, where it may leave its files."""
    return record(tmp_path / "n.db", "unshare", "--mount", "sh", "-c",
                  'exec <"$0" && mount -t tmpfs none /tmp && cd /tmp && cat >main.js && node "$@"',
                  NODE_SCRIPT, *flags, "main.js", 0.6)


def test_node_s_functions_are_named_from_its_map(root, tmp_path):
    stacks = record_node(tmp_path, "--perf-basic-prof", "--interpreted-frames-native-stack")
    assert share(stacks, is_whole) > 0.9
    assert count(stacks, in_order("_start", "Module._compile", "outer", "fibonacci")) > 400
    assert hottest_line(tmp_path / "n.db", "fibonacci") == ("/tmp/main.js", 2)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64's handlers are followed")
def test_node_s_bytecode_handlers_are_beneath_the_function_that_runs(root, tmp_path):
    stacks = record_node(tmp_path, "--perf-basic-prof", "--interpreted-frames-native-stack",
                         "--no-opt", "--no-sparkplug")
    in_script = [row for row in stacks if "outer" in row[0] and row[0][-1].endswith("Handler")]
    if not in_script:
        pytest.skip("this Node.js has no symbols for its handlers")
    assert share(in_script, lambda frames: "step" in frames or "fibonacci" in frames) > 0.95
    assert count(in_script, lambda frames: frames[-2] == "step") > 0
    assert not count(in_script, lambda frames: frames.count("step") > 1)


def test_doctor_asks_for_node_s_map_rather_than_its_dump(root, tmp_path):
    record_node(tmp_path, "--perf-prof")
    assert "--perf-basic-prof" in advice(tmp_path / "n.db")


def test_doctor_names_node_s_flag(root, tmp_path):
    assert share(record_node(tmp_path), is_whole) > 0.9
    assert "--perf-basic-prof" in advice(tmp_path / "n.db")


def test_dotnet_s_methods_are_named_and_its_precompiled_code_is_unwound(root, tmp_path):
    dotnet = Path(shutil.which("dotnet") or pytest.skip("dotnet is not on PATH")).resolve()
    compiler = max(dotnet.parent.glob("sdk/*/Roslyn/bincore/csc.dll"), default=None)
    if not compiler:
        pytest.skip("dotnet has no SDK")
    framework = max(dotnet.parent.glob("shared/Microsoft.NETCore.App/*"))
    (tmp_path / "work.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {
        "framework": {"name": framework.parent.name, "version": framework.name}}}))
    run = ["env", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1", dotnet]
    stacks = record(tmp_path / "csc.db", *run, compiler, f"-out:{tmp_path}/work.dll",
                    f"-r:{framework}/System.Private.CoreLib.dll", WORKLOADS / "runtime_dotnet.cs")
    assert share(stacks, is_whole) > 0.9
    assert "DOTNET_PerfMapEnabled" in advice(tmp_path / "csc.db")
    stacks = record(tmp_path / "work.db", "sh", "-c", 'echo $$ >"$0" && exec "$@"',
                    tmp_path / "pid", "env", "DOTNET_PerfMapEnabled=3", *run, tmp_path / "work.dll")
    Path(f"/tmp/perf-{int((tmp_path / 'pid').read_text())}.map").unlink()
    assert count(stacks, in_order("Demo.Work::Main", "Demo.Work::Fibonacci")) > 100
