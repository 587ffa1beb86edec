"""`top` over 30 days of a busy 64-CPU host, beside GROUP BY over a plain hourly SQLite table.

The plain table is given every advantage: it is integers only, clustered by hour, asked from inside
this process, and only sums stacks. profctl's times include starting it, names and printing.
"""
import argparse
import json
import sqlite3
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD, profctl

HOUR = 3600
DAY = 24 * HOUR
# On the hour, as the plain table needs, but not at midnight, which would favour the summaries.
END = 1_780_000_000 // DAY * DAY + 13 * HOUR


def median_time(action, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def generate(directory, days, stacks, *options):
    directory.mkdir()
    subprocess.run([BUILD / "tests/bench/generate_history", directory, str(END), str(days),
                    str(stacks), *options], check=True)
    return directory / "profd.db"


def import_hours(directory):
    db = directory / "imported.db"
    for path in sorted(directory.glob("*.folded")):
        profctl("--db", db, "import", "--at", f"@{path.stem}", "--duration", "1h", "-F", 19, path)
        path.unlink()
    return db


def time_plain(directory, days):
    """The time of the query, and the samples that the table holds."""
    plain = sqlite3.connect(directory / "plain.db")
    rows = []
    seconds = median_time(lambda: rows.extend(plain.execute(
        "SELECT stack, sum(count) FROM hourly WHERE hour >= ? GROUP BY stack ORDER BY 2 DESC",
        [END - days * DAY])), 1)
    plain.close()
    return seconds, sum(count for _, count in rows)


def report(name, db, days, plain):
    def top(length, *options):
        return profctl("--db", db, "top", "--since", f"@{END - length * DAY}", "--until", f"@{END}",
                       *options).stdout

    plain_seconds, samples = plain
    assert json.loads(top(days, "--format", "json"))["samples"] == samples, "the data differ"
    whole, one_day = (median_time(lambda: top(length), 7) for length in (days, 1))
    print(f"| {name} | {db.stat().st_size / 2**20:.0f} MiB | {whole * 1000:.0f} ms "
          f"| {one_day * 1000:.0f} ms | {whole / one_day:.1f} | {plain_seconds * 1000:.0f} ms "
          f"| {plain_seconds / whole:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small run, to see that it works")
    days, stacks = (2, 100) if parser.parse_args().quick else (30, 2500)
    subprocess.run(["make", "-s", "-C", BUILD, "tests/bench/generate_history"], check=True,
                   stdout=subprocess.DEVNULL)

    print(f"| History | Size | `top`, {days} days | `top`, 1 day | Ratio (at most 3) "
          f"| Plain SQLite, {days} days | Times faster (at least 20) |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        usual, large = Path(scratch, "usual"), Path(scratch, "large")
        db = generate(usual, days, stacks, "tiers", "folded")
        plain = time_plain(usual, days)
        report(f"{stacks:,} stacks an hour, in all three tiers", db, days, plain)
        report("The same, imported hour by hour", import_hours(usual), days, plain)
        db = generate(large, days, 10 * stacks)
        report(f"{10 * stacks:,} stacks an hour, hourly", db, days, time_plain(large, days))


if __name__ == "__main__":
    main()
