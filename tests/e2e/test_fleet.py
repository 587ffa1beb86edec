"""Hosts that push to two real ClickHouse shards, and questions to those."""
import collections
import contextlib
import json
import os
import signal
import subprocess
import time
import types

import pytest

import clickhouse
from clickhouse import Fleet, forward, http_server
from harness import (BUILD, Cgroup, Daemon, cgroup2_root, compile_workload, parse_folded, profctl,
                     wait_for)
from profiles import make_uneven_history, refusal
from web_harness import Client, log_in

ALL = "--since", "1h"
HOSTS = {"a": "role=web,region=eu", "b": "role=web,region=us", "c": "region=eu, role = canary"}


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    if not clickhouse.PROGRAM:
        pytest.skip("clickhouse-server is not installed")
    if os.geteuid() != 0 or not cgroup2_root():
        pytest.skip("sampling needs root and cgroup v2")
    with clickhouse.cluster(tmp_path_factory.mktemp("clickhouse")) as started:
        yield started


def pushed(daemon):
    return daemon.json("status")["fleet"]


@pytest.fixture(scope="module")
def world(nodes, tmp_path_factory):
    """Three hosts that have pushed through a lost reply, a killed daemon and a killed shard."""
    directory = tmp_path_factory.mktemp("fleet")
    first = Fleet(nodes[0].url).ctl("fleet-init", "--cluster", "main").stdout
    assert "run this with each node's URL" in first
    assert "2 shard(s)" in Fleet(nodes[1].url).ctl("fleet-init", "--cluster", "main").stdout
    spin = compile_workload("spin.c", directory / "spin", "-g")
    (directory / "new").mkdir()
    slower = compile_workload("spin.c", directory / "new" / "spin", "-g", "-DHOT=regression")
    (directory / "secret").write_bytes(b"\xef\xbb\xbfpusher:s3cret-push\r\n")
    faults, seen = [], types.SimpleNamespace()

    def proxy(path, headers, body):
        reply = forward(nodes[0], path, headers, body)
        return faults.pop()() if faults and "buckets_10s" in path else reply

    with contextlib.ExitStack() as stack:
        faulty = stack.enter_context(http_server(proxy))
        groups = {name: stack.enter_context(Cgroup()) for name in HOSTS}
        daemons = {name: stack.enter_context(Daemon(
            directory / name, groups[name], frequency=499, host_name=name, labels=labels,
            fleet=faulty if name == "a" else nodes[0].url, fleet_interval="1s",
            events="page-faults" if name == "b" else None,
            fleet_credentials=directory / "secret")) for name, labels in HOSTS.items()}

        def work(*names):
            for name in names:
                groups[name].run(slower if name == "c" else spin, 0.15)
            for name in names:
                daemons[name].ctl("ps")

        faults.append(lambda: None)
        work(*HOSTS)
        wait_for(lambda: not faults, "a reply to be lost")
        wait_for(lambda: not pushed(daemons["a"])["backlog"], "the resend")

        def crash():
            for pid in reversed(victims):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        victims = daemons["a"].pids()
        groups["a"].run(spin, 0.1)
        faults.append(crash)
        daemons["a"].ctl("ps", check=False)
        wait_for(lambda: not faults, "the daemon to be killed with a batch on its way")
        daemons["a"].stop(signal.SIGKILL)
        daemons["a"].start()

        nodes[1].kill()
        work(*HOSTS)
        seen.outage = wait_for(lambda: [status for status in map(pushed, daemons.values())
                                        if "error" in status], "a push to fail")[0]
        seen.metrics = Client(daemons["a"].url, daemons["a"].token).get("/metrics").text
        seen.dead_shard = Fleet(nodes[0].url).ctl("top", check=False)
        nodes[1].launch()
        nodes[1].await_ready()
        for daemon in daemons.values():
            daemon.ctl("pause")
            daemon.ctl("ps")
        for daemon in daemons.values():
            wait_for(lambda: not pushed(daemon)["backlog"], "the backlog to go")
        seen.status = daemons["b"].ctl("status").stdout
        seen.arguments = "".join(open(f"/proc/{pid}/cmdline").read() for pid in daemons["b"].pids())
        seen.helper = next(text for pid in daemons["b"].pids()
                           if "profd-push" in open(f"/proc/{pid}/cmdline").read()
                           for text in [open(f"/proc/{pid}/status").read()])
    (directory / "reader").write_text("reader:s3cret-read\n")
    seen.fleet = Fleet(nodes[1].url, "profd", "--fleet-credentials", directory / "reader")
    seen.daemons = daemons
    return seen


def stacks(ask, *args):
    found = collections.Counter()
    for frames, count in parse_folded(ask("export", "--format", "folded", *args).stdout):
        found[";".join(frames)] += count
    return found


def local_stacks(world, names, *args):
    return sum((stacks(lambda *words: profctl("--db", world.daemons[name].db, *words), *ALL, *args)
                for name in names), collections.Counter())


@pytest.mark.parametrize("window", [ALL, ("--since", "1d", "--duration", "2d")],
                         ids=["fine", "coarse"])
def test_totals_are_the_sum_of_the_hosts_exactly(world, window):
    assert stacks(world.fleet.ctl, *window) == local_stacks(world, HOSTS)
    answer = world.fleet.json("sql", *window, "SELECT host, sum(weight) AS total,"
                              " max(duration) AS longest FROM samples GROUP BY host")
    for row in answer["rows"]:
        local = profctl("--db", world.daemons[row["host"]].db, "sql", "--format", "csv",
                        "SELECT sum(weight) FROM samples").stdout.split()[-1]
        assert row["total"] == int(local) > 0.1e9
        assert row["longest"] == (10 if window == ALL else 3600)
    assert len(answer["rows"]) == 3


def test_an_outage_shows_and_a_dead_shard_is_an_error(world):
    assert world.outage["backlog"] > 0 and world.outage["lag"] > 0
    assert world.outage["lost_chunks"] == 0
    assert "\nprofd_fleet_lag_seconds " in world.metrics
    assert "0 chunks waiting, 0 lost" in world.status
    assert "Connection refused" in refusal(world.dead_shard)


def test_the_helper_is_confined_and_keeps_its_secret(world):
    assert "Seccomp:\t2" in world.helper and "CapEff:\t0000000000000000" in world.helper
    logs = "".join(daemon.log.read_text() for daemon in world.daemons.values())
    assert "cannot push" in logs
    assert "s3cret" not in logs + world.arguments + world.status
    assert b"curl" not in subprocess.check_output(["ldd", BUILD / "profd", BUILD / "profd-server"])


@pytest.mark.parametrize("options, names", [
    (["--host-name", "a"], "a"), (["--host-name", "!a"], "bc"), (["--label", "role=web"], "ab"),
    (["--label", "role!=web"], "c"), (["--label", "role=web", "--label", "region=e*"], "a"),
    (["--label", "role=web", "--label", "role=canary"], "abc"), (["--label", "rack=1"], "")])
def test_hosts_are_picked(world, options, names):
    assert stacks(world.fleet.ctl, *ALL, *options) == local_stacks(world, names)


@pytest.mark.parametrize("options", [
    ["--exe", "spin", "--function", "regression"], ["--comm", "x'); DROP TABLE stacks; --"],
    ["--comm", "sp*", "--by", "pid,thread"]])
def test_filters_mean_what_they_do_on_one_host(world, options):
    assert stacks(world.fleet.ctl, *ALL, *options) == local_stacks(world, HOSTS, *options)


def test_other_events_are_pushed_too(world):
    options = "--event", "page-faults"
    local = profctl("--db", world.daemons["b"].db, "top", *ALL, *options, "--format", "json")
    answer = world.fleet.json("top", *ALL, *options)
    assert answer["events"] == ["cpu-clock", "page-faults"]
    assert answer["total"] == json.loads(local.stdout)["total"]


def test_every_query_answers(world):
    ask = world.fleet.json
    top = ask("top", *ALL)
    assert {row["name"] for row in top["rows"][:2]} == {"hot", "regression"}
    assert {row["host"] for row in ask("top", *ALL, "--by", "host")["rows"]} == set(HOSTS)
    assert ask("top", *ALL, "--by", "line")["rows"][0]["name"].startswith("spin.c:")
    assert {row["host"] for row in ask("ps", *ALL)["rows"]} == set(HOSTS)
    assert sorted(ask("values", *ALL)["values"]["host-name"]) == list(HOSTS)
    assert ask("tree", *ALL, "regression")["callers"]["children"][0]["name"] == "outer"
    for window in ALL, ("--since", "1d", "--duration", "2d", "--step", "1h"):
        series = ask("timeline", *window, "--by", "host")["series"]
        assert sum(one["total"] for one in series) == pytest.approx(top["total"], abs=1e-4)
    assert ask("doctor", *ALL)["total"] == pytest.approx(top["total"], abs=1e-4)
    for name in "svg", "html", "speedscope":
        assert "regression" in world.fleet.ctl("flame", *ALL, "--format", name).stdout
    rows = ask("sql", "SELECT * FROM samples WHERE function = 'regression' LIMIT 1;")["rows"]
    assert rows[0]["stack"].endswith("main;outer;regression") and rows[0]["pid"] > 0
    assert "no history from" in ask("top", "--at", "2020-01-01 10:00")["empty"]


def test_questions_that_only_a_fleet_answers(world):
    ask = world.fleet.json
    canary = ask("diff", *ALL, "--label", "role=canary", "--base-label", "role!=canary")
    builds = {row["host"]: row["build_id"] for row in ask("ps", *ALL, "--exe", "spin")["rows"]}
    rollout = ask("diff", *ALL, "--build-id", builds["c"], "--base-build-id", builds["a"])
    for answer in canary, rollout:
        changes = {row["name"]: row["change_rate"] for row in answer["rows"]}
        assert changes["regression"] > 0 > changes["hot"]
        assert "2 host(s) are scaled to the window's 1" in "".join(answer["notes"])
        # Two hosts' worth of the old function would be more than twice the new one.
        assert -changes["hot"] < 2 * changes["regression"]
    first = world.fleet.json("hosts", *ALL)["rows"][0]
    assert (first["host"], first["function"]) == ("c", "regression")


def test_the_page_is_served(world):
    command = [BUILD / "profctl", "--fleet", world.fleet.url, *world.fleet.options, "web"]
    with subprocess.Popen(command, text=True, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE) as web:
        try:
            client = log_in(web.stdout.readline().strip())
            flame = client.get("flame", since="1h", host_name="c").json["flame"]
            assert "regression" in flame["names"] and "hot" not in flame["names"]
        finally:
            web.terminate()


def test_mistakes_get_one_line(world, nodes, tmp_path):
    def refused(*args):
        return refusal(profctl(*args, check=False))
    (tmp_path / "wrong").write_text("reader:guess")
    assert "fleet-init" in refused("--fleet", nodes[0].url + "?database=absent", "top")
    assert "refuses the credentials" in refused("--fleet", nodes[0].url, "--fleet-credentials",
                                                tmp_path / "wrong", "top")
    assert "hunter2" not in refused("--fleet", "http://me:hunter2@127.0.0.1:1", "top")
    assert "no cluster" in refused("--fleet", nodes[0].url, "fleet-init", "--cluster", "other")
    assert "with --cluster" in refused("--fleet", nodes[0].url, "fleet-init")
    assert "one host" in refused("--fleet", nodes[0].url, "pause")
    assert "--fleet" in refused("--db", world.daemons["a"].db, "top", "--by", "host")
    assert "Syntax error" in refused("--fleet", nodes[0].url, "sql", "DROP TABLE profd.stacks")
    assert "readonly" in refusal(world.fleet.ctl("fleet-init", "--cluster", "main", check=False))


def test_changes_of_rate_reach_the_fleet(nodes, cgroup, tmp_path):
    fleet = Fleet(nodes[0].url, "uneven")
    fleet.ctl("fleet-init")
    start = int(time.time()) // 3600 * 3600 - 7200
    daemon = Daemon(tmp_path / "host", cgroup, fleet=nodes[0].url + "?database=uneven",
                    fleet_interval="1s")
    with daemon:  # What a history held before its first push is never sent.
        wait_for(lambda: daemon.json("status").get("fleet", {}).get("sent_bytes"), "a first push")
    make_uneven_history(daemon.db, start)
    window = "--since", f"@{start}", "--duration", "1m"
    with daemon:
        here = daemon.json("timeline", *window)
        wait_for(lambda: fleet.json("top", *window)["total"] == 66, "the push")
    there = fleet.json("timeline", *window)
    for key in "burst", "slowed", "sheddings", "series", "coverage":
        assert there[key] == here[key]
    assert sum(there["burst"]) == 3
    assert stacks(fleet.ctl, *window) == {"shop;serve": 12000, "shop;spike": 1200}
    assert stacks(fleet.ctl, "--since", f"@{start}", "--duration", "20s") == {"shop;serve": 400}


def test_retention_is_applied_and_remembered(nodes):
    fleet = Fleet(nodes[0].url, "single")
    fleet.ctl("fleet-init")
    fleet.ctl("fleet-init", "--retention-10s", "10d")
    for table in "buckets_10s", "buckets_1h":
        nodes[0].sql(f"INSERT INTO single.{table} (cell, time) SELECT number,"
                     " toDateTime(now() - 86400 * [0, 5, 20, 200][number + 1]) FROM numbers(4)")
    assert "kept for 10d" in fleet.ctl("fleet-init").stdout
    assert nodes[0].sql("SELECT count() FROM single.buckets_10s") == "2"
    assert nodes[0].sql("SELECT count() FROM single.buckets_1h") == "3"
