"""Python's frames: Debian's interpreter always, and each python3.N that is on PATH."""
import os
import shutil
import subprocess

import pytest

from harness import WORKLOADS, compile_workload, record, share, wait_for
from runtime_helpers import (advice, count, hottest_line, in_order, is_whole, marked_line,
                             passing_through)

DEBIAN = "/usr/bin/python3"
SCRIPT = WORKLOADS / "runtime_python.py"
SCENES = {
    "generators": ["generators", "producer", "spin"],
    "coroutines": ["coroutines", "serve", "handler", "spin"],
    "callbacks": ["callbacks", "ffi_call", "qsort_r", "compare", "spin"],
    "forks": ["forks", "forked_worker", "spin"],
    "recursion": ["recursion", *["descend"] * 301, "spin"],
}


def interpreters():
    found = {os.path.realpath(DEBIAN): DEBIAN}
    for minor in range(9, 15):
        for path in filter(None, map(shutil.which, (f"python3.{minor}", f"python3.{minor}t"))):
            done = subprocess.run([path, "-c", "import ctypes, sys; print(sys.executable)"],
                                  capture_output=True, text=True)
            if done.returncode == 0:
                found.setdefault(os.path.realpath(done.stdout.strip()), done.stdout.strip())
    return list(found.values())


@pytest.mark.parametrize("python", interpreters())
def test_python_and_native_frames_are_in_true_order(root, tmp_path, python):
    db = tmp_path / "p.db"
    stacks = record(db, python, SCRIPT, 0.1, "methods", "threads", *SCENES)
    assert share(stacks, is_whole) > 0.97
    for scene, frames in SCENES.items():
        own = passing_through(stacks, scene)
        assert count(own, bool) > 40, scene
        assert share(own, in_order("_start", "<module>", *frames)) > 0.8, scene
    assert max(frames.count("descend") for frames, _ in stacks) == 301
    assert count(stacks, in_order("start_thread", "without_lock", "deflate")) > 40
    assert count(stacks, in_order("start_thread", "with_lock", "spin")) > 40
    assert share(passing_through(stacks, "spin"), in_order("_PyEval_EvalFrameDefault")) < 0.03
    methods = ";methods;Shop.__init__;Shop.größe_合計;spin"
    assert count(stacks, lambda frames: methods in ";".join(frames)) > 40
    assert hottest_line(db, "spin") == marked_line(SCRIPT)


@pytest.mark.parametrize("python", interpreters())
def test_names_are_qualified_and_never_by_the_wrong_class(root, tmp_path, python):
    stacks = record(tmp_path / "p.db", python, SCRIPT, 0.04, "names")
    callers = {frames[frames.index("spin") - 1] for frames, _ in passing_through(stacks, "names")
               if "spin" in frames}
    # Before 3.11 nothing sound is known of these two.
    callers -= {"wrapper", "timed.<locals>.wrapper", "shared", "borrowed.<locals>.shared"}
    assert callers == {"Base.__init__", "Base.price", "Base.made", "Base.rows", "Base.wrapped",
                       "Stall.__init__", "Stall.__len__", "names.<locals>.<lambda>"}


def test_code_at_a_reused_address_has_its_own_name(root, tmp_path):
    script = ("import time\n"
              "def odd(code): exec(code)\n"
              "def even(code): exec(code)\n"
              "turn = 0\n"
              "while time.process_time() < 0.8:\n"
              "    caller = (even, odd)[(turn := turn + 1) % 2]\n"
              "    caller(compile('sum(range(50000))', 'made', 'exec').replace(\n"
              "        co_qualname=f'for_{caller.__name__}_{turn}'))\n")
    stacks = record(tmp_path / "p.db", DEBIAN, "-c", script)
    made = [(frames, name) for frames, _ in stacks for name in frames if name.startswith("for_")]
    assert len({name for _, name in made}) > 100
    assert all(name.split("_")[1] in frames for frames, name in made)


def test_names_stay_right_when_there_is_more_code_than_is_kept(root, tmp_path):
    script = ("import time\n"
              "def work(): sum(range(20000))\n"
              "def fresh(depth):\n"
              "    code = fresh.__code__.replace(co_filename='x' * 300 + str(time.time()))\n"
              "    type(fresh)(code, globals())(depth - 1) if depth else work()\n"
              "while time.process_time() < 0.7: fresh(8)\n")
    stacks = record(tmp_path / "p.db", DEBIAN, "-c", script)
    assert count(stacks, in_order("<module>", *["fresh"] * 9, "work")) > 0.6 * count(stacks, bool)


def test_history_names_old_processes_short_ones_and_those_in_containers(cgroup, start_daemon):
    old = cgroup.start("unshare", "--pid", "--fork", "--mount", "--kill-child", DEBIAN, "-uc",
                       "import time\n"
                       "def contained(): sum(range(9999999)); time.sleep(0.3)\n"
                       "print()\n"
                       "while True: contained()", stdout=subprocess.PIPE)
    old.stdout.readline()
    daemon = start_daemon(frequency=199)
    wait_for(lambda: count(daemon.folded(), in_order("<module>", "contained")), "Python frames")
    cgroup.run("sh", "-c", f"for i in 1 2 3 4 5 6 7 8; do {DEBIAN} -Sc "
               "'def brief(): sum(range(2000000))\nbrief()'; done")
    wait_for(lambda: len(daemon.json("ps", "--function", "^brief$")["rows"]) >= 6, "short runs")


def test_waits_have_python_frames(root, tmp_path):
    stacks = record(tmp_path / "p.db", DEBIAN, SCRIPT, 0.3, "sleeps", options=["-e", "off-cpu"])
    assert count(stacks, in_order("<module>", "sleeps", "clock_nanosleep")) > 100


@pytest.mark.parametrize("version, is_known", [("0x036300f0", False), ("0x030b00f0", True)])
def test_an_unknown_or_damaged_interpreter_keeps_its_native_frames(root, tmp_path, version,
                                                                   is_known):
    program = compile_workload("runtime_false_python.c", tmp_path / "python", "-rdynamic",
                               f"-DHEX_VERSION={version}")
    stacks = record(tmp_path / "p.db", program)
    assert share(stacks, in_order("_start", "main", "PyEval_EvalCode")) > 0.9
    assert ("CPython 3.9 to 3.14" in advice(tmp_path / "p.db")) != is_known


def test_doctor_says_that_plain_capture_cannot_read_python(cgroup, start_daemon):
    daemon = start_daemon(capture="perf", frequency=99)
    cgroup.run(DEBIAN, SCRIPT, 0.5)
    wait_for(lambda: "only by BPF" in daemon.ctl("doctor", check=False).stdout, "the advice")
