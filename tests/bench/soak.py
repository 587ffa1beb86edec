"""profd at 999 Hz for 45 minutes, while processes, binaries and containers come and go, and
queries, scrapes, snapshots, roll-ups and retention all run. It exits with 1 if it misses a target.

A figure has levelled off if its median over the last third of the run is no more than a tenth, plus
a little, above that over the middle third.
"""
import argparse
import bisect
import contextlib
import itertools
import os
import statistics
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path

from harness import WORKLOADS, Cgroup, Daemon, profctl
from measure import MIB, memory_bytes, print_table

SETTINGS = {"frequency": 999, "cpu_budget": "off", "max_size": "4M", "retention_10s": "1m"}
CHURNS = ("processes", "binaries", "containers")
READING_SECONDS = 5
N_COLUMNS = 6
SERVICE = "import time\nwhile True: sum(i * i for i in range(100000)); time.sleep(0.03)"


class Repeating(threading.Thread):
    """Calls `action` at each multiple of `seconds` on the wall clock, and keeps its failures."""

    def __init__(self, action, seconds):
        super().__init__()
        self.action, self.seconds, self.failures = action, seconds, []
        self.stopped = threading.Event()

    def run(self):
        while not self.stopped.wait(-time.time() % self.seconds):
            try:
                self.action()
            except Exception as failure:
                self.failures.append(repr(failure))
                print(f"failed: {failure!r}", file=sys.stderr)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self.join()


class Users:
    """Each call asks the next of the things that people and scrapers ask."""

    def __init__(self, daemon, service):
        def get(path):
            request = urllib.request.Request(
                daemon.url + path, headers={"Authorization": f"Bearer {daemon.token}"})
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(request, timeout=120) as reply:
                assert reply.read(), path

        def snapshot():
            profctl("--socket", daemon.socket, "snapshot", service.pid, "--duration", "2s",
                    "--format", "folded")

        def ctl(*words):
            daemon.ctl(*words, text=False)

        self.counts = Counter()
        self.turns = itertools.cycle([
            ("queries on the socket", ctl, "top", "--since", "1m"),
            ("queries over HTTP", get, "/api/v1/timeline?since=1h"),
            ("queries on the socket", ctl, "ps", "--since", "1h"),
            ("scrapes", get, "/metrics"),
            ("queries on the socket", ctl, "export", "--since", "2m", "--format", "pprof"),
            ("queries over HTTP", get, "/api/v1/flame?since=5m&by=container"),
            ("scrapes", get, "/debug/pprof/profile?seconds=2"),
            ("queries on the socket", ctl, "sql", "SELECT comm, count(*) FROM samples GROUP BY 1"),
            ("queries over HTTP", get, "/api/v1/diff?since=30s&base-since=2m&base-duration=1m"),
            ("snapshots", snapshot),
        ])

    def __call__(self):
        kind, action, *arguments = next(self.turns)
        action(*arguments)
        self.counts[kind] += 1


class Holdings:
    """Each call reads the memory and descriptors of profd's lasting processes. Those that answer
    one query or take one snapshot are left out."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.memory, self.descriptors = defaultdict(list), defaultdict(list)
        self.pids = defaultdict(set)

    def lasting(self):
        def children(pid):
            return [int(child) for path in Path(f"/proc/{pid}/task").glob("*/children")
                    for child in path.read_text().split()]

        found = [self.daemon.process.pid]
        for pid in found:
            with contextlib.suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                name = " ".join(words[:2]) if words[0] == "profd-worker" else Path(words[0]).name
                if not name or (name == "profd" and pid != found[0]):
                    continue
                if name != "profd-server":
                    found += children(pid)
                yield name, pid

    def __call__(self):
        processes = dict(self.lasting())
        held = memory_bytes(self.daemon.process.pid, processes.values())
        for part, size in {**held, "all": sum(held.values())}.items():
            self.memory[part].append(size / MIB)
        for name, pid in processes.items():
            self.pids[name].add(pid)
            self.descriptors[name].append(len(os.listdir(f"/proc/{pid}/fd")))


class Books:
    """The kernel's count of the cgroup's CPU time, beside what is stored. Retention deletes, so
    each half minute is asked for while it is still in 10-second buckets."""

    def __init__(self, daemon, cgroup):
        self.daemon, self.cgroup = daemon, cgroup
        self.times, self.counts = [], []
        self.read_kernel()
        self.until = self.since = (time.time() // 10 + 1) * 10
        self.stored, self.tiers, self.largest = 0, set(), 0

    def read_kernel(self):
        self.counts.append(self.cgroup.cpu_seconds())
        self.times.append(time.time())

    def kernel(self, since, until):
        def at(moment):
            after = min(max(bisect.bisect(self.times, moment), 1), len(self.times) - 1)
            (t0, t1), (c0, c1) = self.times[after - 1:after + 1], self.counts[after - 1:after + 1]
            return c0 + (c1 - c0) * (moment - t0) / (t1 - t0)
        return at(until) - at(since)

    def ask(self, since, until):
        return self.daemon.json("ps", "--since", f"@{since:.0f}", "--until", f"@{until:.0f}")

    def read_store(self):
        until = time.time() // 10 * 10 - 10
        if until <= self.until:
            return
        self.stored += self.ask(self.until, until)["total"]
        self.until = until
        storage = self.daemon.json("status")["storage"]
        self.tiers |= {tier["name"] for tier in storage["tiers"] if "start" in tier}
        self.largest = max(self.largest, storage["bytes"])

    def rows(self, began):
        kept = self.ask(began - 3600, self.until)
        start, end = (datetime.fromisoformat(kept["window"][edge]).timestamp()
                      for edge in ("since", "until"))
        self.deleted_seconds = max(start - began, 0)
        for title, stored, kernel in (
                ("as it was stored", self.stored, self.kernel(self.since, self.until)),
                ("what roll-ups and retention have left", kept["total"], self.kernel(start, end))):
            yield [title, f"{stored:.1f} s", f"{kernel:.1f} s", f"{stored / kernel - 1:+.2%}",
                   verdict(abs(stored / kernel - 1) <= 0.01)]


def verdict(is_met):
    return "yes" if is_met else "NO"


def part_median(readings, part, n_parts):
    size = len(readings) / n_parts
    return statistics.median(readings[int(part * size):int((part + 1) * size) + 1])


def level_rows(series, little, digits):
    return [[name, *(f"{part_median(readings, i, N_COLUMNS):.{digits}f}" for i in range(N_COLUMNS)),
             f"{max(readings):.{digits}f}",
             verdict(part_median(readings, 2, 3) <= 1.1 * part_median(readings, 1, 3) + little)]
            for name, readings in series.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=45)
    parser.add_argument("--quick", action="store_true", help="one minute, to see that it works")
    options = parser.parse_args()
    minutes = 1 if options.quick else options.minutes

    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        cgroup = stack.enter_context(Cgroup())
        began = time.time()
        # The history is full, and has begun to lose its oldest part, before the middle third.
        daemon = stack.enter_context(
            Daemon(directory / "daemon", cgroup, pod_log_dir=directory / "logs", **SETTINGS,
                   retention_1m=f"{max(minutes / 10, 1):.0f}m",
                   retention_1h=f"{max(minutes / 4, 2):.0f}m"))
        books, holdings = Books(daemon, cgroup), Holdings(daemon)
        stack.enter_context(Repeating(books.read_kernel, 0.25))
        service = cgroup.start("/usr/bin/python3", "-c", SERVICE)
        for churn in CHURNS:
            cgroup.start(WORKLOADS / "churn", churn, directory, cgroup.path)
        users = Users(daemon, service)
        with (Repeating(users, 2) as asking, Repeating(holdings, READING_SECONDS) as reading,
              Repeating(books.read_store, 30) as counting):
            time.sleep(minutes * 60)
        books.read_store()
        assert all(child.poll() is None for child in cgroup.children), "a load has ended"
        cpu_rows = list(books.rows(began))
        counters = daemon.json("status")["counters"]
        recent = daemon.json("top", "--since", "1m", "--by", "container", "--limit", 1000)
        log = daemon.log.read_text()

    columns = [f"to {minutes * (i + 1) / N_COLUMNS:.3g} min" for i in range(N_COLUMNS)]
    memory_rows = level_rows(holdings.memory, 0.5, 1)
    descriptor_rows = level_rows(holdings.descriptors, 4, 0)
    print_table(["memory, median MiB", *columns, "most", "levels off"], memory_rows)
    print_table(["descriptors, median", *columns, "most", "level off"], descriptor_rows)
    print_table(["CPU time", "stored", "the kernel's count", "difference", "within 1%"], cpu_rows)
    failures = asking.failures + reading.failures + counting.failures
    restarts = {name: len(pids) - 1 for name, pids in holdings.pids.items() if len(pids) > 1}
    print_table(["what ran", ""], [
        ["samples; lost; cut", "{samples:,}; {lost:,}; {cut:,}".format(**counters)],
        ["containers in the last minute", len(recent["rows"]) - 1],
        *users.counts.items(),
        ["failures among those", len(failures)],
        ["processes started again", restarts or "none"],
        ["tiers that held buckets", ", ".join(sorted(books.tiers))],
        ["history that retention deleted", f"{books.deleted_seconds / 60:.1f} min"],
        [f"the history at its largest (max-size {SETTINGS['max_size']})",
         f"{books.largest / MIB:.1f} MiB"],
    ])
    print(f"The end of profd's log:\n\n{''.join(log.splitlines(True)[-10:])}")
    missed = any(row[-1] == "NO" for row in memory_rows + descriptor_rows + cpu_rows)
    # A short run ends while caches are still filling.
    return 1 if failures or (missed and minutes >= 15) else 0


if __name__ == "__main__":
    sys.exit(main())
