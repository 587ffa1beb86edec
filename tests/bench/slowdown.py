"""How much profd at its defaults, and perf record at the same rate, slow the loads that suffer most
from being followed: one that starts programs, and one that switches between processes.

Each round runs both loads with no profiler, with profd and with perf, in a random order, and each
profiler is compared with the same round's run without one. The loads fill every CPU, so whatever a
profiler does meanwhile is taken from them. profd is paused between its turns, which closes its
events and keeps its caches.
"""
import argparse
import contextlib
import math
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import Cgroup, Daemon, compile_workload, wait_for
from measure import Perf, print_table

LOADS = {"fork": "fork and exec", "switch": "context switches"}
# The two together outlast the second for which profd lets samples wait.
RUN_SECONDS = 0.55
FEWEST_ROUNDS = 6  # For an interval of 95%.


@contextlib.contextmanager
def with_profd(daemon):
    daemon.ctl("resume")
    yield
    daemon.ctl("pause")


@contextlib.contextmanager
def with_perf(directory, cgroup):
    perf = Perf(directory, cgroup, "dwarf", 19)
    try:
        wait_for(lambda: perf.data.exists() and perf.data.stat().st_size > 0, "perf")
        time.sleep(0.1)
        yield
    finally:
        perf.stop()


def rate(cgroup, program, load):
    child = cgroup.start(program, load, RUN_SECONDS, stdout=subprocess.PIPE)
    return float(child.communicate()[0])


def slowdown(rates, plain_rates):
    """The median of the pairwise means, with Wilcoxon's 95% interval: one run that a neighbour
    upset does not move it."""
    ratios = [math.log(plain / rate) for rate, plain in zip(rates, plain_rates)]
    n = len(ratios)
    means = sorted((ratios[i] + ratios[j]) / 2 for i in range(n) for j in range(i, n))
    outside = max(int(len(means) / 2 - 1.96 * math.sqrt(n * (n + 1) * (2 * n + 1) / 24)) - 1, 0)
    middle, low, high = map(
        math.expm1, (statistics.median(means), means[outside], means[-1 - outside]))
    return f"{middle:+.1%} ({low:+.1%} to {high:+.1%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run, to see that it works")
    seconds = 20 if parser.parse_args().quick else 165

    with (tempfile.TemporaryDirectory(dir="/var/tmp") as name, Cgroup() as cgroup,
          Daemon(Path(name) / "daemon", cgroup) as daemon):
        program = compile_workload("turnover.c", Path(name) / "turnover")
        for load in LOADS:
            rate(cgroup, program, load)
        assert daemon.json("top")["samples"], "profd took no samples"
        daemon.ctl("pause")
        profilers = {"none": contextlib.nullcontext, "profd": lambda: with_profd(daemon),
                     "perf": lambda: with_perf(name, cgroup)}
        rates = {(profiler, load): [] for profiler in profilers for load in LOADS}
        order = random.Random(1)
        end = time.monotonic() + seconds
        while time.monotonic() < end or len(rates["none", "fork"]) < FEWEST_ROUNDS:
            loads = order.sample(list(LOADS), len(LOADS))
            for profiler in order.sample(list(profilers), len(profilers)):
                with profilers[profiler]():
                    for load in loads:
                        rates[profiler, load].append(rate(cgroup, program, load))
        stored = daemon.json("ps")

    print_table(
        [f"slowdown and its 95% interval, {len(rates['none', 'fork'])} rounds",
         "a second, with no profiler", "profd", "perf record --call-graph dwarf"],
        [[title, f"{statistics.median(rates['none', load]):,.0f}",
          *(slowdown(rates[profiler, load], rates["none", load]) for profiler in ("profd", "perf"))]
         for load, title in LOADS.items()])
    print(f"With any bursts, profd sampled at {stored['samples'] / stored['total']:.0f} Hz, and "
          "perf at 19.")


if __name__ == "__main__":
    main()
