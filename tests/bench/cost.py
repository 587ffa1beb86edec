"""profd at its defaults beside perf, on the reference load; then on a steady and an idle one."""
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import WORKLOADS, Cgroup, Daemon, compile_workload
from measure import MIB, Perf, count_bpf_time, cpu_seconds, memory_bytes, print_table, whole_share

QUICK = "--quick" in sys.argv
STEADY_QUERY = (
    "with recursive c(x) as (select 1 union all select x + 1 from c) "
    "select count(distinct hex(x * 7919 % 100003)) from c"
)


def machine_share(seconds, wall):
    return f"{100 * seconds / wall / os.cpu_count():.3f}%"


class Window:
    """profd's cost over some seconds: CPU by part, and memory by part at its highest."""

    def __init__(self, daemon, cgroup, seconds):
        before, kernel_before = cpu_seconds(daemon), cgroup.cpu_seconds()
        pids = daemon.pids()
        self.since, self.memory = time.time(), {}
        while time.time() < self.since + seconds:
            now = memory_bytes(daemon.process.pid, pids)
            self.memory = max(self.memory, now, key=lambda held: sum(held.values()))
            time.sleep(min(0.5, max(self.since + seconds - time.time(), 0)))
        self.wall, self.kernel_cpu = time.time() - self.since, cgroup.cpu_seconds() - kernel_before
        self.cpu = {part: used - before.get(part, 0) for part, used in cpu_seconds(daemon).items()}
        self.options = (
            "--since",
            f"@{round(self.since)}",
            "--until",
            f"@{round(self.since + seconds)}",
        )
        self.share = machine_share(sum(self.cpu.values()), self.wall)
        self.mebibytes = f"{sum(self.memory.values()) / MIB:.1f} MiB"


def wait_for_bucket(warm_up):
    """So that the window measured here is one that the store can answer exactly."""
    time.sleep(warm_up)
    time.sleep(-time.time() % 10)


def reference_load(directory):
    with Cgroup() as cgroup, Daemon(directory / "mixed", cgroup) as daemon:
        cgroup.start(WORKLOADS / "mixed-load", 600)
        wait_for_bucket(0 if QUICK else 30)
        perfs = {kind: Perf(directory, cgroup, kind, 19) for kind in ("fp", "dwarf")}
        window = Window(daemon, cgroup, 20 if QUICK else 60)
        for perf in perfs.values():
            perf.stop()
        stored = daemon.json("top", *window.options)["total"]
        whole, samples = whole_share(daemon.folded(*window.options)), daemon.json("top")["samples"]
    for perf in perfs.values():
        perf.script()
        assert perf.samples > 0.8 * 19 * stored, "perf script gave up part of the way"
    own = sum(window.cpu.values())
    print_table(
        [
            "mixed-load, 19 Hz",
            "whole stacks",
            "CPU, share of the machine",
            "memory",
            "bytes a sample",
        ],
        [
            [
                "profd",
                f"{whole:.1%}",
                window.share,
                window.mebibytes,
                f"{daemon.db.stat().st_size / samples:.0f} (a new file, with every name)",
            ],
            *(
                [
                    f"perf {kind}, with perf script",
                    f"{perf.whole:.1%}",
                    (
                        f"{machine_share(perf.cpu_seconds, window.wall)} "
                        f"({perf.cpu_seconds / own:.0f} times"
                        " profd's)"
                    ),
                    f"{perf.memory / MIB:.0f} MiB",
                    f"{perf.data.stat().st_size / perf.samples:.0f}",
                ]
                for kind, perf in perfs.items()
            ),
            ["target", "99%", "0.1%, and 25 times less than dwarf", "32 MiB", ""],
        ],
    )
    print_table(
        ["part", "CPU", "memory"],
        [
            [
                part,
                machine_share(window.cpu[part], window.wall) if part in window.cpu else "",
                f"{window.memory[part] / MIB:.1f} MiB" if part in window.memory else "",
            ]
            for part in {**window.cpu, **window.memory}
        ],
    )
    print(
        f"Stored CPU time: {stored:.1f} s; the kernel's count: {window.kernel_cpu:.1f} s "
        f"({stored / window.kernel_cpu - 1:+.1%}; target: within 1%).\n"
    )


def quiet_load(directory, command):
    with Cgroup() as cgroup:
        started = time.monotonic()
        with Daemon(directory, cgroup) as daemon:
            ready = time.monotonic() - started
            if command:
                cgroup.start(*command)
            wait_for_bucket(20 if command and not QUICK else 1)
            return Window(daemon, cgroup, 10 if QUICK else 20), ready


def main():
    count_bpf_time()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        reference_load(Path(name))
        if "--reference-only" in sys.argv:
            return
        steady, _ = quiet_load(Path(name) / "steady", ["sqlite3", ":memory:", STEADY_QUERY])
        idle, ready = quiet_load(Path(name) / "idle", None)
        timer = float(subprocess.check_output(compile_workload("timer_cost.c", f"{name}/timer")))
    print_table(
        ["load", "CPU", "target", "memory"],
        [
            ["a steady service on one CPU", steady.share, "0.04%", steady.mebibytes],
            ["an idle cgroup", idle.share, "0.01%", idle.mebibytes],
        ],
    )
    print(f"Ready to sample {ready:.2f} s after starting (target: 0.3 s).")
    print(f"Left out above: the timer interrupt, {timer * 1e6:.1f} µs, or {19 * timer:.3%} of a "
          "busy CPU at 19 Hz.")


if __name__ == "__main__":
    main()
