"""What the history costs on disk, and how fast one minute comes out of a long recording.

One run of 20 minutes measures all of it at once, each part in a cgroup of its own. Growth is that
of the whole state directory over the second half.
"""
import argparse
import contextlib
import json
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD, WORKLOADS, Cgroup, Daemon, cgroup2_root, profctl

RECORDING_RATE = 199


def keeper_pid(daemon):
    return next(pid for pid in daemon.pids()
                if Path(f"/proc/{pid}/comm").read_text().strip() == "profd-keeper")


def proc_number(pid, file, key):
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key))


class Reading:
    def __init__(self, daemon):
        keeper = keeper_pid(daemon)
        self.time = time.time()
        self.size = sum(path.stat().st_size for path in daemon.state.glob("profd.db*"))
        self.written = proc_number(keeper, "io", "write_bytes")
        self.memory = proc_number(keeper, "status", "RssAnon") * 1024
        self.cpu = int(Path(f"/proc/{keeper}/schedstat").read_text().split()[0]) / 1e9


def report_growth(name, target, daemon, first, last):
    samples = daemon.json("ps", "--since", f"@{first.time:.0f}", "--until",
                          f"@{last.time:.0f}")["samples"]
    seconds = last.time - first.time
    per_day = (last.written - first.written) / seconds * 86400
    print(f"| {name} | {samples:,} | {(last.size - first.size) / samples:.1f} | {target} "
          f"| {per_day / 2**20:.0f} MiB | {(last.cpu - first.cpu) / seconds * 10000:.1f} ms "
          f"| {last.memory / 2**20:.1f} MiB |")


def start_recorders(cgroup, directory, seconds):
    """profd and perf on the same cgroup, at the same rate."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    commands = [[BUILD / "profctl", "record", "--cgroup", cgroup.path, "-F", RECORDING_RATE,
                 "--duration", f"{seconds + 3}s", "-o", directory / "recording.db"]]
    if shutil.which("perf"):
        commands.append(["perf", "record", "--no-buildid-cache", "-k", "monotonic", "-a", "-e",
                         "cpu-clock", "-G", cgroup.path.relative_to(cgroup2_root()),
                         "-F", RECORDING_RATE, "--call-graph", "dwarf",
                         "-o", directory / "perf.data", "sleep", seconds])
    recorders = []
    for command in commands:
        recorders.append(subprocess.Popen(list(map(str, command)), **quiet))
        # perf misreads the record of a BPF program that comes or goes while others listen too.
        time.sleep(1)
    return recorders


def timed(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def report_recording(directory, began, seconds):
    """Each tool reads the tenth of its recording that follows the middle."""
    db, data = directory / "recording.db", directory / "perf.data"
    rows = profctl("--db", db, "sql", "SELECT min(time) FROM samples", "--format", "csv").stdout
    window = ["--at", f"@{int(rows.split()[-1]) + seconds // 2}", "--duration", f"{seconds // 10}s"]
    assert json.loads(profctl("--db", db, "top", *window, "--format", "json").stdout)["samples"]
    ours = statistics.median(timed(lambda: profctl("--db", db, "top", *window)) for _ in range(5))
    print(f"\n| {seconds // 10} s out of {seconds} s at {RECORDING_RATE} Hz | File | Time "
          "| Times slower (at least 50) |\n|---|---|---|---|")
    print(f"| `profctl top` | {db.stat().st_size / 2**20:.1f} MiB | {ours:.3f} s | |")
    if not data.exists():
        print("| `perf report --time` | not run: perf is missing or failed | | |")
        return
    # Not --time's percentages, which one record with a wild time throws off.
    middle = began + seconds / 2
    started = time.perf_counter()
    report = subprocess.check_output(
        ["perf", "report", "-i", data, "--stdio", "--no-inline", "-g", "none", "--time",
         f"{middle:.3f},{middle + seconds / 10:.3f}"], stderr=subprocess.DEVNULL)
    theirs = time.perf_counter() - started
    assert b"__libc_start_main" in report, "perf report found no stacks in the window"
    print(f"| `perf report --time` | {data.stat().st_size / 2**20:.1f} MiB | {theirs:.3f} s "
          f"| {theirs / ours:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run, to see that it works")
    half = 20 if parser.parse_args().quick else 600

    with contextlib.ExitStack() as stack:
        # Not /tmp, which may be in memory, where nothing counts as written.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        directory.chmod(0o755)
        parts = []
        for name, target in ("mixed-load", 30), ("steady-service", 5):
            cgroup = stack.enter_context(Cgroup())
            daemon = stack.enter_context(Daemon(directory / name, cgroup))
            cgroup.start(WORKLOADS / name, 2 * half + 5, stderr=subprocess.DEVNULL)
            parts.append((name, target, daemon, cgroup))
        began = time.monotonic()
        recorders = start_recorders(parts[0][3], directory, half)
        for recorder in recorders:
            stack.callback(recorder.send_signal, signal.SIGINT)

        readings = []
        for _ in range(2):
            time.sleep(half)
            readings.append([Reading(daemon) for _, _, daemon, _ in parts])
        print("| Load | Samples | Bytes a sample | At most | Written a day "
              "| Keeper's CPU in 10 s | Keeper's memory |\n|---|---|---|---|---|---|---|")
        for (name, target, daemon, cgroup), first, last in zip(parts, *readings):
            report_growth(name, target, daemon, first, last)
        for _, _, _, cgroup in parts:
            for child in cgroup.children:
                child.wait()
        for recorder in recorders:
            recorder.wait()
        report_recording(directory, began, half)


if __name__ == "__main__":
    main()
