"""The language runtimes on AArch64, with the workloads of their own tests."""
import os
import shutil
from pathlib import Path

import pytest

from harness import BUILD, WORKLOADS, share
from machines import run
from runtime_helpers import hottest_line, in_order, marked_line, passing_through
from stacks import assert_whole, count, is_cut, with_frame

pytestmark = pytest.mark.guests("arm64-16k")
RATE = "-F 99"


def add_workload(guest, name):
    shutil.copy(WORKLOADS / name, guest.share)
    guest.sh(f"cp /share/{name} .")


def test_python(guest):
    add_workload(guest, "runtime_python.py")
    stacks = guest.record("python3 runtime_python.py 1 generators callbacks forks threads", RATE)
    assert_whole(stacks)
    for frames in (["_start", "<module>", "generators", "producer", "spin"],
                   ["_start", "callbacks", "qsort_r", "compare", "spin"],
                   ["_start", "forks", "forked_worker", "spin"],
                   ["start_thread", "without_lock", "deflate"]):
        assert count(stacks, in_order(*frames)) > 10, frames
    assert hottest_line(guest.share / "last.db", "spin")[1] == marked_line(
        WORKLOADS / "runtime_python.py")[1]


def test_go(guest):
    source = WORKLOADS / "runtime_go.go"
    run("/usr/bin/go", "build", "-ldflags=-s -w", "-o", guest.share / "in-go", source,
        env={**os.environ, "GOCACHE": str(BUILD.parent / "go-cache"), "GOARCH": "arm64",
             "CC": guest.machine.compiler, "CGO_ENABLED": "1"})
    guest.sh("cp /share/in-go /usr/bin")
    stacks = guest.record("in-go 1.5", RATE)
    assert_whole(stacks, 0.97)
    for frames in (["main.compute", "main.mix"], ["main.readClock", "time.Now", "runtime.walltime"],
                   ["main.callC", "runtime.cgocall", "runtime.asmcgocall"],
                   ["main.allocate", "runtime.mallocgc"],
                   ["main.throughC", "runtime.cgocallback", "main.calledBack", "main.compute"]):
        assert count(stacks, in_order("runtime.goexit", "main.repeat", *frames)) > 5, frames
    assert hottest_line(guest.share / "last.db", r"main\.mix") == marked_line(source)


def test_node(guest):
    add_workload(guest, "runtime_node.js")
    stacks = guest.record(
        "node --perf-basic-prof --interpreted-frames-native-stack runtime_node.js 4", RATE)
    assert_whole(stacks, 0.97)
    assert share(passing_through(stacks, "fibonacci"),
                 in_order("_start", "Module._compile", "outer", "fibonacci")) > 0.97


@pytest.fixture(scope="module")
def java(guest):
    jdk = next(Path("/usr/lib/jvm").glob("java-17-openjdk-*"))
    run(jdk / "bin/javac", "-encoding", "UTF-8", "-d", guest.share, WORKLOADS / "java/Work.java")
    guest.compile("java/work_jni.c", "libwork.so", "-shared", "-fPIC", f"-I{jdk}/include",
                  f"-I{jdk}/include/linux")
    guest.sh("cp -r /share/demo .")

    def record(mode, flags):
        stacks = guest.record(f"/usr/lib/jvm/java-17-openjdk-arm64/bin/java {flags} demo.Work "
                              f"{mode} 6 /usr/bin/libwork.so", RATE)
        assert_whole(stacks, 0.9)
        return [(frames, samples) for frames, samples in stacks
                if not is_cut(frames) and not with_frame("[java,")(frames)]
    return record


@pytest.mark.parametrize("flags", ["-Xmixed", "-Xint"])
def test_java_methods(java, flags):
    hot = passing_through(java("calls", flags), "demo.Work.spin")
    assert count(hot, bool) > 40
    assert share(hot, in_order("JavaMain", *(f"demo.Work.{name}" for name in (
        "main", "work", "outer", "inlined", "spin")))) == 1


def test_java_through_jni_and_recursion(java):
    stacks = java("mixed", "-XX:CompileThresholdScaling=0.02")
    assert share(passing_through(stacks, "demo.Work.backInJava"), in_order(
        "JavaMain", "demo.Work.intoNative", "Java_demo_Work_intoNative",
        "demo.Work.backInJava")) == 1
    deepest = passing_through(passing_through(stacks, "demo.Work.descend"), "demo.Work.spin")
    assert {frames.count("demo.Work.descend") for frames, _ in deepest} == {1001}
