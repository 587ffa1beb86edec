"""How long profctl takes to import a large profile and to answer in each view and format."""
import argparse
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD

COMMANDS = [
    "top", "top --by line", "top --by image", "ps", "tree", "tree --function f7_", "timeline",
    "flame", "flame --inverted", "flame --format json", "flame --format html",
    "export --format folded", "export --format pprof", "export --format speedscope",
    "export --format csv", "diff --since @1800000060",
]


def write_folded(path, n_stacks, seed):
    """Stacks that share their outer frames, as real ones do. Only the counts depend on the seed."""
    shapes, counts = random.Random(0), random.Random(seed)
    stacks = [[f"program{i}", "main"] for i in range(8)]
    with path.open("w") as out:
        for _ in range(n_stacks):
            stack = shapes.choice(stacks)
            stack = stack[:max(2, len(stack) - shapes.randrange(4))]
            stack += [f"namespace::f{int(shapes.paretovariate(0.3)) % 20000}_work"
                      for _ in range(shapes.randint(1, 6))]
            stacks.append(stack)
            print(";".join(stack), counts.randint(1, 9), file=out)


def measure(*args, repeats=3):
    """The least wall time in milliseconds, and the peak memory in MiB."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        # GNU time is between, since a child of Python would start with Python's own memory.
        done = subprocess.run(["/usr/bin/time", "-f", "%M", BUILD / "profctl", *args], check=True,
                              stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        times.append(time.perf_counter() - start)
    return f"{1000 * min(times):,.0f} ms, {int(done.stderr.split()[-1]) / 1024:.0f} MiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    sizes = (100, 10_000) if parser.parse_args().quick else (100, 20_000, 200_000)
    results = {name: [] for name in ["import (folded)", *COMMANDS]}
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for size in sizes:
            for minute in range(2):
                write_folded(Path("input"), size, minute)
                took = measure("--db", f"{size}.db", "import", "--at",
                               f"@{1800000000 + 60 * minute}", "input", repeats=1)
            results["import (folded)"].append(took)
            for command in COMMANDS:
                results[command].append(measure("--db", f"{size}.db", *command.split()))
    print("Target: time and memory grow no faster than the number of stacks.\n")
    print("| profctl --db FILE |", " | ".join(f"{size:,} stacks" for size in sizes), "|")
    print("|---" * (len(sizes) + 1) + "|")
    for name, cells in results.items():
        print(f"| `{name}` |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
