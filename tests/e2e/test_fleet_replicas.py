"""Replicated tables. ZooKeeper is large, so this runs only where it is installed."""
import pytest

import clickhouse
from clickhouse import Fleet
from harness import compile_workload, wait_for


@pytest.mark.skipif(not (clickhouse.PROGRAM and clickhouse.ZOOKEEPER.exists()),
                    reason="clickhouse-server and zookeeper are not both installed")
def test_a_replica_answers_alone(start_daemon, cgroup, tmp_path):
    with clickhouse.zookeeper(tmp_path) as port, \
            clickhouse.cluster(tmp_path, zookeeper=port) as (first, second):
        init = "fleet-init", "--cluster", "main"
        assert "2 replica(s)" in Fleet(first.url).ctl(*init, "--retention-10s", "5d").stdout
        assert "kept for 5d" in Fleet(second.url).ctl(*init).stdout
        daemon = start_daemon(fleet=first.url, frequency=499, fleet_interval="1s")
        cgroup.run(compile_workload("spin.c", tmp_path / "spin"), 0.2)
        daemon.ctl("pause")
        local = daemon.ctl("export", "--since", "1h").stdout
        assert "outer;hot" in local
        wait_for(lambda: not daemon.json("status")["fleet"]["backlog"], "the push")
        for table in "frames", "stacks", "series_10s", "buckets_10s":
            second.sql(f"SYSTEM SYNC REPLICA profd.{table}_local")
        first.kill()
        assert Fleet(second.url).ctl("export", "--since", "1h").stdout == local
