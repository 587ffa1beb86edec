"""Java on HotSpot: Debian's JDK, and any other on PATH."""
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import WORKLOADS, Cgroup, Daemon, compile_workload, profctl, record, share, wait_for
from runtime_helpers import count, stopped

SOURCE = WORKLOADS / "java" / "Work.java"
RATE = ("-F", "499")


def find_jdks():
    """{version: home}, for the versions that profd knows."""
    compilers = [*Path("/usr/lib/jvm").glob("java-17-openjdk-*/bin/javac"),
                 *(Path(folder, "javac") for folder in os.get_exec_path())]
    found = {}
    for home in (path.resolve().parents[1] for path in compilers if path.exists()):
        release = (home / "release").read_text() if (home / "release").exists() else ""
        if version := re.search(r'JAVA_VERSION="(17|21)\b', release):
            found.setdefault(version[1], home)
    return found


JDKS = find_jdks()


@pytest.fixture(scope="module", params=sorted(JDKS) or [None])
def jdk(request):
    return JDKS.get(request.param) or pytest.skip("openjdk-17-jdk-headless is not installed")


@pytest.fixture(scope="module")
def java(jdk, tmp_path_factory):
    """Makes the command that runs the workload."""
    classes = tmp_path_factory.mktemp("java")
    subprocess.run([jdk / "bin/javac", "-J-XX:TieredStopAtLevel=1", "-encoding", "UTF-8", "-d",
                    classes, SOURCE], check=True)
    library = compile_workload("java/work_jni.c", classes / "libwork.so", "-shared", "-fPIC",
                               f"-I{jdk}/include", f"-I{jdk}/include/linux")
    return lambda mode, seconds, *flags: [jdk / "bin/java", *flags, "-cp", classes, "demo.Work",
                                          mode, seconds, library]


def is_whole(frames):
    return not frames[1].startswith("[truncated") and not any("[java," in f for f in frames)


def has_run(frames, *run):
    return f";{';'.join(run)};" in f";{';'.join(frames)};"


def through(stacks, name):
    return [row for row in stacks if name in row[0]]


def of_java(stacks):
    return [row for row in stacks
            if any(f.startswith(("demo.", "[java,", "[Interpreter")) for f in row[0])]


def line_of(mark):
    lines = SOURCE.read_text(encoding="utf-8").splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"line: {mark}"))


@pytest.mark.parametrize("flags", [(), ("-Xint",), ("-XX:TieredStopAtLevel=1",)])
def test_methods_have_names_files_and_lines(java, tmp_path, flags):
    db = tmp_path / "java.db"
    stacks = of_java(record(db, *java("calls", 0.8, *flags), options=RATE))
    assert share(stacks, is_whole) > 0.9
    hot = [row for row in through(stacks, "demo.Work.spin") if is_whole(row[0])]
    assert share(hot, lambda frames: "JavaMain" in frames) == 1
    assert share(hot, lambda frames: has_run(
        frames, "demo.Work.main", "demo.Work.work", "demo.Work.outer", "demo.Work.inlined",
        "demo.Work.spin")) == 1

    rows = json.loads(profctl("--db", db, "top", "--by", "line", "--sort", "total", "--limit", 0,
                              "--format", "json").stdout)["rows"]
    for method in ("spin", "inlined", "outer"):
        row = next(row for row in rows if row["function"] == f"demo.Work.{method}")
        assert (row["file"], row["line"]) == ("demo/Work.java", line_of(method))
        assert "-Xint" not in flags or row["kind"] == "interpreted"


def test_stacks_pass_through_jni_lambdas_stubs_and_recursion(java, tmp_path):
    command = java("mixed", 1.5, "-XX:CompileThresholdScaling=0.02")
    stacks = of_java(record(tmp_path / "java.db", *command, options=RATE))
    assert share(stacks, is_whole) > 0.9
    stacks = [row for row in stacks if is_whole(row[0])]
    assert share(stacks, lambda frames: "JavaMain" in frames) == 1

    into_c = ("demo.Work.work", "demo.Work.intoNative", "Java_demo_Work_intoNative")
    in_c = [row for row in stacks if any(f.startswith("spin_in_c") for f in row[0])]
    assert share(in_c, lambda frames: has_run(frames, *into_c)) == 1
    assert share(through(stacks, "demo.Work.backInJava"), lambda frames: has_run(frames, *into_c)
                 and frames.index(into_c[-1]) < frames.index("demo.Work.backInJava")) == 1

    assert share(through(stacks, "demo.Work.größe𝒳"), lambda frames: re.search(
        r";demo\.Work\.work;demo\.Work\$\$Lambda(\$\d+)?\.applyAsLong;demo\.Work\.lambda\$work\$0;",
        ";".join(frames))) == 1
    deepest = through(through(stacks, "demo.Work.descend"), "demo.Work.spin")
    assert {frames.count("demo.Work.descend") for frames, _ in deepest} == {1001}
    assert share(stacks, lambda frames: has_run(frames, "demo.Work.work", "[StubRoutines]")) > 0


def test_history_never_names_what_took_a_methods_place(java, tmp_path):
    """Two classes of the same shape are loaded, compiled and unloaded in turn."""
    with Cgroup() as cgroup, Daemon(tmp_path, cgroup, frequency=199) as daemon:
        cgroup.run(*java("reuse", 1.5, "-XX:+UseSerialGC", "-Xmx32m"))
        stacks = of_java(daemon.folded("--since", "10m"))
    assert through(stacks, "demo.Work.main")
    assert any("[java, changed]" in frame for frames, _ in stacks for frame in frames)
    for own, other in (("Red", "Tan"), ("Tan", "Red")):
        called = through(stacks, f"demo.Work.call{own}")
        assert not through(called, f"demo.Work${other}.run")


def churn_source(n_methods):
    """Caller.mN calls Callee.mN, and all of those have one shape."""
    callees = "".join(f"static int m{n}(int x) {{ return leaf(x + {n + 200}) ^ leaf(x); }}"
                      for n in range(n_methods))
    callers = "".join(f"static void m{n}() {{ for (int k = 0; k < 600; k++) Callee.m{n}(k); }}"
                      for n in range(n_methods))
    return f"""class Callee {{ {callees}
        static volatile int sink;
        static int leaf(int x) {{ for (int i = 0; i < 300; i++) x = x * 31 + sink; return x; }} }}
    class Caller {{ {callers}
        public static void main(String[] arguments) throws Exception {{
            for (int n = 0;; n++) {{
                Caller.class.getDeclaredMethod("m" + n % {n_methods}).invoke(null);
                if (n % 200 == 0) System.gc();
            }} }} }}"""


def test_history_never_names_code_that_took_the_place_of_freed_code(jdk, cgroup, start_daemon,
                                                                    tmp_path):
    (tmp_path / "Caller.java").write_text(churn_source(3000))
    subprocess.run([jdk / "bin/javac", "-J-XX:TieredStopAtLevel=1", tmp_path / "Caller.java"],
                   check=True)
    daemon = start_daemon(frequency=199)
    cgroup.start(jdk / "bin/java", "-XX:ReservedCodeCacheSize=2600k", "-XX:TieredStopAtLevel=1",
                 "-XX:-Inline", "-XX:+UseSerialGC", "-Dsun.reflect.inflationThreshold=1000000",
                 "-Djdk.reflect.useNativeAccessorOnly=true", "-cp", tmp_path, "Caller",
                 stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def calls():
        return [call.groups() for frames, _ in daemon.folded("--since", "10m")
                if (call := re.search(r"Caller\.m(\d+);Callee\.m(\d+)", ";".join(frames)))]

    wait_for(lambda: cgroup.cpu_seconds() > 2 and calls(), "the code cache to fill")
    with stopped(daemon):
        before = cgroup.cpu_seconds()
        wait_for(lambda: cgroup.cpu_seconds() > before + 2, "code to come and go")
    n_before = len(calls())
    wait_for(lambda: len(calls()) > n_before, "later samples")
    assert [call for call in calls() if call[0] != call[1]] == []


def test_new_code_is_named_however_late_its_samples_are_read(jdk, cgroup, start_daemon, tmp_path):
    daemon = start_daemon(frequency=199)
    cgroup.start(jdk / "bin/java", "-XX:-ClassUnloading", "-XX:TieredStopAtLevel=1",
                 WORKLOADS / "java" / "CompileLoop.java", "-encoding", "UTF-8", "-d", tmp_path,
                 SOURCE)

    def in_javac():
        return [row for row in daemon.folded("--since", "10m")
                if any(f.startswith(("com.sun.", "[java,")) for f in row[0])]

    wait_for(lambda: count(in_javac(), bool) > 20, "the VM to be known")
    with stopped(daemon):
        before = cgroup.cpu_seconds()
        wait_for(lambda: cgroup.cpu_seconds() > before + 1, "a second of work")
    wait_for(lambda: count(in_javac(), bool) > 120, "those samples")
    assert share(in_javac(), is_whole) > 0.9


def test_javac_is_whole(jdk, tmp_path):
    stacks = record(tmp_path / "javac.db", jdk / "bin/javac", "-encoding", "UTF-8", "-d", tmp_path,
                    SOURCE, options=RATE)
    managed = [row for row in stacks if any(f.startswith(("com.sun.", "[java,")) for f in row[0])]
    assert share(managed, lambda frames: is_whole(frames) and "JavaMain" in frames) > 0.9
    assert through(stacks, "com.sun.tools.javac.main.JavaCompiler.compile")


@pytest.mark.parametrize("arguments", [("99",), ("17",), ("21", "endless")])
def test_unknown_vm_keeps_native_frames_and_says_so(tmp_path, arguments):
    program = compile_workload("java/false_jvm.c", tmp_path / "libjvm.so", "-rdynamic")
    db = tmp_path / "false.db"
    stacks = through(record(db, program, *arguments, options=RATE), "spin_in_vm")
    assert share(stacks, lambda frames: frames[1].startswith("[truncated")
                 and frames[2].startswith("[java, unknown version]")) > 0.9
    assert "HotSpot 17" in " ".join(profctl("--db", db, "doctor", check=False).stdout.split())
