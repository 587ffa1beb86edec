"""What pushing costs one real host, and how two ClickHouse shards serve 1,000 copies of it."""
import argparse
import concurrent.futures
import gzip
import itertools
import math
import random
import struct
import tempfile
import time
from pathlib import Path

import clickhouse
from clickhouse import Fleet, forward, http_server
from harness import WORKLOADS, Cgroup, Daemon, wait_for

NAME = "host-0000"


def show(what, value, target=""):
    print(f"| {what} | {value} | {target} |", flush=True)


def cpu_seconds(pids):
    return sum(int(path.read_text().split()[0]) for pid in pids
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def measure_host(directory, node, interval, workload):
    """Gives the requests of the second push. The first stands for a host's first quarter of an
    hour, in which it sends most names: it holds as many samples, taken at a high rate."""
    pushes, requests = [], []

    def proxy(path, headers, body):
        reply = forward(node, path, headers, body)
        requests.append((path, body))
        if "buckets_10s" in path:
            pushes.append(requests[:])
            requests.clear()
        return reply

    def after_push(n):
        wait_for(lambda: len(pushes) >= n, "a push", timeout=120)
        time.sleep(0.3)

    def costs():
        return cpu_seconds([helper]), cpu_seconds(pids)

    def pushed_until():
        return daemon.json("status")["fleet"]["pushed_until"] / 1e9

    with http_server(proxy) as url, Cgroup() as group, \
            Daemon(directory / "host", group, fleet=url, host_name=NAME,
                   fleet_interval=interval) as daemon:
        group.start(WORKLOADS / workload, 300)
        daemon.ctl("set", "frequency=2999", "--duration", "6s")
        time.sleep(6.5)
        daemon.ctl("ps")
        pids = daemon.pids()
        helper, = (pid for pid in pids
                   if b"profd-push" in Path(f"/proc/{pid}/cmdline").read_bytes())
        after_push(1)
        since, before = pushed_until(), costs()
        after_push(2)
        after, until = costs(), pushed_until()
        memory = Path(f"/proc/{helper}/status").read_text().split("RssAnon:")[1].split()[0]
        sent = sum(len(body) for _, body in pushes[1])
        pprofs = sum(len(daemon.ctl("export", "--at", f"@{start}", "--duration", "10s", "--format",
                                    "pprof", text=False).stdout)
                     for start in range(math.ceil(since / 10) * 10, round(until), 10))
    show(f"Pushing every {interval} s: share of profd's CPU",
         f"{(after[0] - before[0]) / (after[1] - before[1]):.0%}", "20%")
    show("Bytes sent, against a gzipped pprof for each bucket", f"{sent / pprofs:.0%}", "50%")
    daily = sent * 86400 / (until - since)
    show("Bytes sent for each host and day", f"{daily / 1e6:.1f} MB")
    show("The helper's memory", f"{int(memory) / 1024:.1f} MiB")
    for path, body in pushes[1]:
        show(f"A push's bytes for {path.split('.')[1].split('+')[0]}", len(body))
    return pushes[1], daily


def measure_ingestion(nodes, push, n_hosts, seconds):
    """Replays one push under each host's name, four hosts at a time."""
    cells = [struct.pack("<Q", int(cell))
             for cell in nodes[0].sql("SELECT DISTINCT cell FROM profd.buckets_10s").split()]
    start = time.perf_counter()

    def send(host):
        if time.perf_counter() - start > seconds:
            return 0
        for path, body in push:
            rows = gzip.decompress(body).replace(NAME.encode(), b"host-%04d" % host)
            for cell in cells:
                rows = rows.replace(cell, random.Random(host).randbytes(5) + cell[5:])
            status, reply = clickhouse.post(nodes[host % 2].url + path.replace("profd.", "replay."),
                                            gzip.compress(rows, 1), {"Content-Encoding": "gzip"})
            assert status == 200, reply
        return 1

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        n_pushes = sum(pool.map(send, range(n_hosts)))
    took = time.perf_counter() - start
    rows = int(nodes[0].sql("SELECT sum(length(stacks)) FROM replay.series_10s"))
    show("Ingested: rows of (host, bucket, stack) a second", f"{rows / took:,.0f}")
    show("Ingested: pushes a second", f"{n_pushes / took:.0f}", f"{n_hosts / 60:.0f}")
    return n_pushes / took


def multiply(nodes, n_hosts, end):
    """Copies the real host's rows to every host: an hour of the fine tier, a day of the coarse.
    The copies share its stacks, so a fleet of many different programs is slower to query."""
    def fill(shard, node):
        for tier, period, n_times in ("10s", 10, 360), ("1h", 3600, 24):
            times = node.sql(f"SELECT toUInt32(time) FROM profd.buckets_{tier} GROUP BY time"
                             " ORDER BY sum(duration) > 9.9e9 DESC, time DESC LIMIT 1")
            for table in f"series_{tier}", f"buckets_{tier}":
                columns = [line.split()[0] for line in node.sql(f"DESC profd.{table}").splitlines()]
                node.sql(f"CREATE TABLE many.model_{table} ENGINE = Memory AS SELECT * FROM"
                         f" profd.{table} FINAL WHERE toUInt32(time) = {times}")
                when = f"({end - period * n_times} + {period} * intDiv(i, {n_hosts // 2}))"
                host = f"(i % {n_hosts // 2} * 2 + {shard})"
                changed = {"cell": f"toUInt64(intDiv({when}, 3600)) * {1 << 40} + {host}",
                           "time": f"toDateTime({when})", "duration": f"{period * 10**9}",
                           "host": f"concat('host-', toString({host}))",
                           "start_ns": f"toUInt64({when}) * {10**9}",
                           "end_ns": f"toUInt64({when} + {period}) * {10**9}"}
                total = n_times * (n_hosts // 2)
                for first in range(0, total, 10000):
                    node.sql(f"INSERT INTO many.{table}_local SELECT"
                             f" {', '.join(changed.get(name, name) for name in columns)}"
                             f" FROM (SELECT *, {first} + arrayJoin(range("
                             f"{min(10000, total - first)})) AS i FROM many.model_{table})")
        for table, back in itertools.product(("frames", "stacks"), (0, 7 * 86400)):
            node.sql(f"INSERT INTO many.{table}_local SELECT " + ", ".join(
                f"toDateTime(toUInt32(time) - {back})" if line.startswith("time")
                else line.split()[0] for line in node.sql(f"DESC profd.{table}").splitlines())
                + f" FROM profd.{table}_local")

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(fill, itertools.count(), nodes))


def measure_queries(fleet, n_hosts, end):
    times = {}
    windows = {"an hour of 10 s buckets": (end - 3590, end), "a day": (end - 86400, end)}
    for (name, (since, until)), command in itertools.product(
            windows.items(), ["top", "top --by host", "top --host-name host-7", "hosts"]):
        if command == "hosts" and name != "a day":
            continue
        start = time.perf_counter()
        answer = fleet.json(*command.split(), "--since", f"@{since}", "--until", f"@{until}")
        times[command, name] = time.perf_counter() - start
        assert answer["total"] > 0
        show(f"`{command}`, {n_hosts:,} hosts, {name}", f"{times[command, name]:.2f} s")
    return times["top", "a day"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--workload", default="steady-service", help="or mixed-load")
    options = parser.parse_args()
    n_hosts, interval, seconds = (20, 25, 1) if options.quick else (1000, 60, 5)
    print("| Figure | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, clickhouse.cluster(directory) as nodes:
        for node, database in itertools.product(nodes, ["profd", "replay", "many"]):
            Fleet(node.url, database).ctl("fleet-init", "--cluster", "main")
        push, daily = measure_host(Path(directory), nodes[0], interval, options.workload)
        pace = measure_ingestion(nodes, push, n_hosts, seconds)
        end = int(time.time()) // 3600 * 3600
        multiply(nodes, n_hosts, end)
        day = measure_queries(Fleet(nodes[0].url, "many"), n_hosts, end)
        # Copies of one bucket compress better than real ones, so this is from the real host.
        stored = sum(int(node.sql("SELECT sum(data_compressed_bytes) FROM system.parts WHERE active"
                                  " AND database = 'profd' AND table = 'series_10s_local'"))
                     for node in nodes)
        in_bucket, in_all = (int(nodes[0].sql(f"SELECT sum(length(stacks)) FROM {table}"))
                             for table in ("many.model_series_10s", "profd.series_10s"))
        stored *= 8640 * in_bucket / in_all
        show("Stacks in each simulated 10 s bucket", in_bucket)
        show("10 s buckets stored for each host and day", f"{stored / 1e6:.1f} MB")
        show("10,000 hosts on paper: network", f"{daily * 1e4 * 8 / 86400e6:.0f} Mbit/s")
        show("10,000 hosts on paper: two days of 10 s buckets", f"{stored * 2e4 / 1e9:.0f} GB")
        show("10,000 hosts on paper: such machines to ingest a push a minute",
             f"{1e4 / 60 / pace:.1f}")
        show("10,000 hosts on paper: `top` for a day, on one", f"{day * 1e4 / n_hosts:.0f} s")


if __name__ == "__main__":
    main()
