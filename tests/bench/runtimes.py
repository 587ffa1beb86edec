"""Python, Go and Node.js on real programs, beside each language's own profiler.

py-spy is compared if it is on PATH. Java has a benchmark of its own, and here only adds its load.
"""
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import SOURCE, WORKLOADS, Cgroup, Daemon, parse_folded, profctl
from measure import MIB, count_bpf_time, cpu_seconds, memory_bytes, print_table
from runtime_helpers import ask, is_whole

QUICK = "--quick" in sys.argv
LIBRARY = Path(sysconfig.get_path("stdlib"))
PYFLAKES = ["/usr/bin/python3", "-m", "pyflakes",
            *sorted(LIBRARY.glob("[a-c]*.py" if QUICK else "*.py"))]
NODE_FLAGS = ["--perf-basic-prof", "--interpreted-frames-native-stack"]
TSC = ["/usr/bin/tsc", "--noEmit", "--allowJs", "--checkJs", "--target", "es2022",
       *sorted(f"ui/{path.name}" for path in (SOURCE / "web" / "ui").glob("*.js"))]
PYFLAKES_LOOP = """import sys, pyflakes.api
while True: list(map(pyflakes.api.checkPath, sys.argv[1:]))"""
TSC_LOOP = """const ts = require('/usr/share/nodejs/typescript');
const {fileNames, options} = ts.parseCommandLine(process.argv.slice(1));
for (;;) ts.getPreEmitDiagnostics(ts.createProgram(fileNames, options));"""
JDK = next(Path("/usr/lib/jvm").glob("java-17-openjdk-*"))
JAVA_SOURCES = sorted((WORKLOADS / "java").glob("*.java"))
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
PY_SPY = shutil.which("py-spy")
PY_SPY_RATE = 99
HOTTEST = 10
UNNAMED = re.compile(r"\[(jit|node|java,)|_PyEval_EvalFrameDefault|(compile|format_loop)\+0x")


def with_own_tmp(directory, *command):
    """Node.js leaves its map in /tmp, and its log where it runs."""
    return ["unshare", "--mount", "sh", "-c", 'cd "$0" && mount -t tmpfs none /tmp && "$@"',
            directory, *command]


def record(db, command, comm):
    """The stacks that have user frames, and the names of functions by kind."""
    profctl("record", "-o", db, "--", *command, check=False, timeout=600)
    folded = profctl("--db", db, "export", "--format", "folded", "--comm", comm).stdout
    kinds = {}
    for row in ask(db, "top", "--limit", 0)["rows"]:
        kinds.setdefault(row["kind"], set()).add(row["name"])
    return [(frames, count) for frames, count in parse_folded(folded)
            if len(frames) > 1 and not frames[1].endswith("_[k]")], kinds


def innermost(stacks, wanted):
    counts = Counter()
    for frames, count in stacks:
        counts[next(filter(wanted, reversed(frames[1:])), None)] += count
    del counts[None]
    return counts


def row_for(name, stacks, is_named, ours, other, theirs):
    total = sum(count for _, count in stacks)
    good = sum(count for frames, count in stacks if is_whole(frames) and is_named(frames))
    if not theirs:
        return name, total, f"{good / total:.1%}", f"{other} is not installed", ""
    among = dict(ours.most_common(2 * HOTTEST))
    found = sum(function in among for function, _ in theirs.most_common(HOTTEST))
    gap = max(abs(ours[function] / ours.total() - theirs[function] / theirs.total())
              for function in ours | theirs)
    return name, total, f"{good / total:.1%}", f"{found} of {HOTTEST} ({other})", f"{gap:.1%}"


def spy_on(pid, output):
    return subprocess.Popen([PY_SPY, "record", "--rate", str(PY_SPY_RATE), "--format", "raw",
                             "--output", output, "--pid", str(pid)], **QUIET)


def python_row(directory):
    stacks, kinds = record(directory / "python.db", PYFLAKES, "python3")
    is_python = kinds["interpreted"].__contains__
    ours, theirs = Counter(), Counter()
    for name, count in innermost(stacks, is_python).items():
        ours[name.rpartition(".")[2]] += count
    if PY_SPY:
        subprocess.run([PY_SPY, "record", "--rate", "499", "--format", "raw", "--output",
                        directory / "spied", "--", *PYFLAKES], **QUIET)
        for frames, count in parse_folded((directory / "spied").read_text()):
            theirs[frames[-1].split(" (")[0]] += count
    # An interpreter that is starting or ending has no Python frames to name.
    return row_for("Python: pyflakes", stacks,
                   lambda frames: "_PyEval_EvalFrameDefault" not in frames, ours, "py-spy", theirs)


def go_row(directory):
    script = "; ".join(f"go build -gcflags=-cpuprofile={directory}/go-{n}.prof net/http"
                       for n in range(1 if QUICK else 5))
    stacks, _ = record(directory / "go.db", ["sh", "-c", script], "compile")
    listing = subprocess.check_output(["go", "tool", "pprof", "-top", "-nodefraction=0", "-unit=ms",
                                       *directory.glob("go-*.prof")], text=True)
    theirs = Counter({name: int(time) for time, name in re.findall(
        r"^ *(\d+)ms(?: +\S+){4} +(\S+)", listing, re.M)})
    ours = innermost(stacks, lambda frame: not frame.endswith("_[k]"))
    return row_for("Go: go build", stacks, lambda frames: "compile+0x" not in ";".join(frames),
                   ours, "pprof", theirs)


def node_row(directory):
    """Its profile is so flat that one run of a profiler does not agree with the next."""
    runs, theirs = 1 if QUICK else 8, Counter()
    command = with_own_tmp(directory, "sh", "-c", "; ".join(['"$@"'] * runs), "sh",
                           "node", *NODE_FLAGS, *TSC)
    stacks, kinds = record(directory / "node.db", command, "node")
    for _ in range(runs):
        subprocess.run(["node", "--cpu-prof", "--cpu-prof-name=node.json", *TSC], cwd=directory,
                       **QUIET)
        for node in json.loads((directory / "node.json").read_text())["nodes"]:
            if node["callFrame"]["url"]:
                theirs[node["callFrame"]["functionName"]] += node["hitCount"]
    del theirs[""]
    # It counts the collector apart, and leaves out other threads.
    running = [stack for stack in stacks if not any("Heap::CollectGarbage" in f for f in stack[0])]
    ours = innermost(running, kinds["jit"].__contains__)
    del ours["(anonymous)"]
    return row_for("Node.js: tsc", stacks, lambda frames: not any(
        frame.startswith(("[jit]", "[node]")) for frame in frames), ours, "--cpu-prof", theirs)


def repeated(cgroup, *command, **options):
    return cgroup.start("sh", "-c", 'while :; do "$@"; done', "sh", *command, **QUIET, **options)


def cost_over(daemon, seconds):
    before = sum(cpu_seconds(daemon).values())
    time.sleep(seconds)
    return (sum(cpu_seconds(daemon).values()) - before) / seconds


def beside_py_spy(directory):
    seconds = 2 if QUICK else 10
    with Cgroup() as cgroup, Daemon(directory / "beside", cgroup, frequency=PY_SPY_RATE) as daemon:
        python = cgroup.start(*PYFLAKES, *PYFLAKES[3:] * 50, **QUIET)
        time.sleep(1)
        daemon.folded()  # Native names are indexed once.
        ours = cost_over(daemon, seconds)
        spy = spy_on(python.pid, directory / "spied")
        time.sleep(1)
        clock = ~spy.pid << 3 | 2
        before = time.clock_gettime(clock)
        time.sleep(seconds)
        theirs = (time.clock_gettime(clock) - before) / seconds
        spy.send_signal(signal.SIGINT)
        spy.wait()
    return [(f"CPU beside py-spy's, at {PY_SPY_RATE} Hz",
             f"{ours / theirs:.2f} ({ours:.2%} and {theirs:.2%} of a CPU)", "0.5")]


def start_programs(cgroup, directory):
    repeated(cgroup, *PYFLAKES)
    repeated(cgroup, "sh", "-c", "go build -gcflags=-D=$$ net/http")
    repeated(cgroup, *with_own_tmp(directory, "node", *NODE_FLAGS, *TSC))
    repeated(cgroup, JDK / "bin" / "javac", "-d", directory / "classes", *JAVA_SOURCES)


def start_services(cgroup, directory):
    """The same kinds of work, each in one process that lasts."""
    subprocess.run(["go", "build", "-o", directory, WORKLOADS / "format_loop.go"], check=True)
    subprocess.run([JDK / "bin" / "javac", "-d", directory, *JAVA_SOURCES], check=True)
    go_root = Path(subprocess.check_output(["go", "env", "GOROOT"], text=True).strip())
    cgroup.start(PYFLAKES[0], "-c", PYFLAKES_LOOP, *PYFLAKES[3:], **QUIET)
    cgroup.start(directory / "format_loop", *(go_root / "src/net/http").glob("*.go"))
    cgroup.start(*with_own_tmp(directory, "node", *NODE_FLAGS, "-e", TSC_LOOP, "--", *TSC[1:]))
    cgroup.start(JDK / "bin" / "java", "-cp", directory, "CompileLoop", "-d", directory / "classes",
                 *JAVA_SOURCES)


def named_in_history(daemon):
    """The least share among the programs."""
    good, total = Counter(), Counter()
    for frames, count in daemon.folded("--since", "1h"):
        if len(frames) > 1 and not frames[1].endswith("_[k]"):
            total[frames[0]] += count
            good[frames[0]] += count * (is_whole(frames) and not any(map(UNNAMED.match, frames)))
    return min((good[comm] / count, comm) for comm, count in total.items()
               if count > total.total() / 20)


def all_four(directory, what, start, ends):
    """Measures between each of `ends`, which are seconds from the start, and the next."""
    ends, rows, memory = [end / 10 if QUICK else end for end in ends], [], 0
    with Cgroup() as cgroup, Daemon(directory / start.__name__, cgroup) as daemon:
        start(cgroup, directory)
        time.sleep(ends[0])
        for since, until in zip(ends, ends[1:]):
            before, began = cpu_seconds(daemon), time.monotonic()
            while time.monotonic() - began < until - since:
                time.sleep(1 if QUICK else 5)
                memory = max(memory, sum(memory_bytes(daemon.process.pid, daemon.pids()).values()))
            machine = (time.monotonic() - began) * os.cpu_count()
            shares = {part: (used - before.get(part, 0)) / machine
                      for part, used in cpu_seconds(daemon).items()}
            rows += [(f"CPU, {what}, {since} to {until} s", f"{sum(shares.values()):.3%}", "0.1%"),
                     *((f"Of that, {part}", f"{share:.3%}", "") for part, share in shares.items())]
        least, comm = named_in_history(daemon)
        slowdowns = daemon.json("status")["counters"]["slowdowns"]
    return [*rows, (f"Peak memory, {what}", f"{memory / MIB:.1f} MiB", "32 MiB"),
            (f"Whole and named in history, at the least ({comm})", f"{least:.1%}", "95%"),
            ("Times that the rate was lowered", slowdowns, 0)]


def main():
    count_bpf_time()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        directory = Path(name)
        shutil.copytree(SOURCE / "web" / "ui", directory / "ui")
        os.environ["GOCACHE"] = str(directory / "go-cache")
        subprocess.run(["go", "build", "net/http"], check=True)
        print_table(["Program", "Samples", "Whole and named (target 95%)",
                     f"The other's {HOTTEST} hottest among profd's {2 * HOTTEST}",
                     "Largest gap in a function's share"],
                    [row(directory) for row in (python_row, go_row, node_row)])
        print_table(["Cost", "Measured", "Target"],
                    (beside_py_spy(directory) if PY_SPY else [])
                    + all_four(directory, "all four restarted", start_programs, (30, 90))
                    + all_four(directory, "all four lasting", start_services, (30, 90, 600)))


if __name__ == "__main__":
    main()
