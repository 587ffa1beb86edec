"""record at 10,000 Hz, and from a command's exit to a flame graph beside perf's dwarf pipeline."""
import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from harness import WORKLOADS, profctl

LOAD = WORKLOADS / "mixed-load"


def noting_its_exit(seconds):
    return ["sh", "-c", f"{LOAD} {seconds}; date +%s.%N >exited"]


def since_exit():
    return time.time() - float(Path("exited").read_text())


def high_rate(seconds):
    summary = profctl("record", "-F", 10000, "-o", "fast.db", LOAD, seconds).stderr
    samples, lost, cut = map(int, re.search(r"(\d+) samples in .*; (\d+) lost, (\d+) cut",
                                            summary).groups())
    coverage = json.loads(profctl("--db", "fast.db", "ps", "--format", "json").stdout)["coverage"]
    return [("Samples lost at 10,000 Hz", f"{lost / (samples + lost):.3%} of {samples + lost:,}",
             "under 0.1%"),
            ("Stacks cut at 10,000 Hz", f"{cut / samples:.3%}", ""),
            ("Share of the kernel's CPU time sampled", f"{coverage['sampled']:.1%}", "")]


def beside_perf(seconds):
    """perf is spared inlined functions and the drawing: its time ends with its stacks as text."""
    profctl("record", "-o", "own.db", *noting_its_exit(seconds))
    profctl("--db", "own.db", "flame", "-o", "own.svg")
    own_time, own_size = since_exit(), os.path.getsize("own.db")
    subprocess.run(["perf", "record", "-q", "-N", "-F", "999", "--call-graph", "dwarf", "--",
                    *noting_its_exit(seconds)], check=True)
    subprocess.run(["perf", "script", "--no-inline"], check=True, stdout=subprocess.DEVNULL,
                   stderr=subprocess.DEVNULL)
    perf_time, perf_size = since_exit(), os.path.getsize("perf.data")
    return [(f"Exit to flame graph, {seconds} s at 999 Hz",
             f"{own_time:.2f} s; perf {perf_time:.2f} s: {perf_time / own_time:.0f} times faster",
             "10 times"),
            ("File size", f"{own_size / 2**20:.2f} MiB; perf {perf_size / 2**20:.0f} MiB: "
                          f"{perf_size / own_size:.0f} times smaller", "100 times")]


def fixed_cost(*arguments):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        profctl(*arguments, "true")
        times.append(time.perf_counter() - start)
    return [(f"`profctl {' '.join(arguments)} true`", f"{1000 * min(times):.0f} ms", "")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    seconds = 3 if parser.parse_args().quick else 15
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        os.chdir(directory)
        rows = [*high_rate(seconds), *beside_perf(seconds), *fixed_cost("record", "-o", "true.db"),
                *fixed_cost("stat")]
    print("| `mixed-load` | Measured | Target |\n|---|---|---|")
    for row in rows:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
