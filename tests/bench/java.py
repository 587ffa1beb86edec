"""javac on the JDK's own sources: whole stacks, agreement with JFR, and what the daemon costs.

It uses Debian's JDK 17, or the one in JAVA_HOME.
"""
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

from harness import WORKLOADS, Cgroup, Daemon, record, share
from measure import MIB, count_bpf_time, cpu_seconds, memory_bytes, print_table

QUICK = "--quick" in sys.argv
JDK = Path(os.environ.get("JAVA_HOME") or next(Path("/usr/lib/jvm").glob("java-17-openjdk-*")))
MODULE = "java.logging" if QUICK else "java.xml"
JAVA_METHOD = re.compile(r"(java|jdk|sun|com)\.[\w.$<>]+$")
MANAGED = re.compile(rf"{JAVA_METHOD.pattern}|\[java,|\[Interpreter")
MISSING = re.compile(r"\[truncated|\[java,")
HOTTEST = 10


def javac_arguments(directory):
    with zipfile.ZipFile(os.environ.get("JAVA_SOURCES", JDK / "lib" / "src.zip")) as sources:
        files = [sources.extract(name, directory) for name in sources.namelist()
                 if name.startswith(f"{MODULE}/") and name.endswith(".java")]
    (directory / "files").write_text("\n".join(files))
    return ["-nowarn", "-d", directory / "classes", "--patch-module",
            f"{MODULE}={directory / MODULE}", f"@{directory / 'files'}"]


def whole_and_named(stacks):
    """Of the samples in Java code or in what it called, and so without the VM's own threads."""
    managed = [(frames, count) for frames, count in stacks if any(map(MANAGED.match, frames))]
    whole = share(managed, lambda frames: not any(map(MISSING.match, frames)))
    return f"{whole:.1%} of {sum(count for _, count in managed)}"


def beside_jfr(directory, arguments):
    """Both watch one run. JFR samples only threads that are running Java code."""
    flight = directory / "flight.jfr"
    stacks = record(directory / "javac.db", JDK / "bin/javac",
                    f"-J-XX:StartFlightRecording:filename={flight},settings=none,"
                    "+jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=2ms",
                    *arguments, options=("-F", 499))
    printed = subprocess.check_output([JDK / "bin/jfr", "print", "--events", "jdk.ExecutionSample",
                                       "--stack-depth", "1", flight], text=True)
    theirs, ours = Counter(re.findall(r"stackTrace = \[\s+([\w.$<>]+)\(", printed)), Counter()
    for frames, count in stacks:
        if JAVA_METHOD.match(frames[-1]):
            ours[frames[-1]] += count
    print_table(["hottest methods", "JFR", "profd"], [
        [name, f"{count / theirs.total():.1%}", f"{ours[name] / ours.total():.1%}"]
        for name, count in theirs.most_common(HOTTEST)])
    near_top = dict(ours.most_common(2 * HOTTEST))
    return [["recording: whole, with Java frames named", whole_and_named(stacks), "95%"],
            [f"of JFR's {HOTTEST} hottest, in profd's {2 * HOTTEST} hottest",
             sum(name in near_top for name, _ in theirs.most_common(HOTTEST)), 8]]


def in_history(directory, arguments):
    subprocess.run([JDK / "bin/javac", "-d", directory, WORKLOADS / "java/CompileLoop.java"],
                   check=True)
    with Cgroup() as cgroup, Daemon(directory / "daemon", cgroup) as daemon:
        cgroup.start(JDK / "bin/java", "-cp", directory, "CompileLoop", *arguments,
                     stderr=subprocess.DEVNULL)
        time.sleep(12 if QUICK else 30)
        before, pids, began, memory = cpu_seconds(daemon), daemon.pids(), time.time(), 0
        for _ in range(10 if QUICK else 40):
            time.sleep(1)
            memory = max(memory, sum(memory_bytes(daemon.process.pid, pids).values()))
        used = {part: now - before.get(part, 0) for part, now in cpu_seconds(daemon).items()}
        machine = (time.time() - began) * os.cpu_count()
        stacks = daemon.folded("--since", "10m")
    return [["history at 19 Hz: whole, with Java frames named", whole_and_named(stacks), "95%"],
            ["the daemon's share of the CPUs", f"{sum(used.values()) / machine:.3%}", "0.1%"],
            ["of that, the sampler's", f"{used['profd'] / machine:.3%}", ""],
            ["the daemon's memory", f"{memory / MIB:.1f} MiB", "32 MiB"]]


def main():
    count_bpf_time()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        directory.chmod(0o755)
        arguments = javac_arguments(directory)
        print_table([f"javac on {MODULE}", "measured", "target"],
                    beside_jfr(directory, arguments) + in_history(directory, arguments))


if __name__ == "__main__":
    main()
