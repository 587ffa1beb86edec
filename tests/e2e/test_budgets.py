"""Bursts, the CPU budget and the memory budget."""
import time

import pytest

from harness import compile_workload, share, wait_for


@pytest.fixture(scope="module")
def spin(tmp_path_factory):
    return compile_workload("spin.c", tmp_path_factory.mktemp("bin") / "spin")


@pytest.mark.alone
@pytest.mark.parametrize("capture", ["bpf", "perf"])
def test_a_spike_gets_a_burst_unless_the_frequency_is_set(cgroup, start_daemon, spin, capture):
    daemon, steady = start_daemon(capture=capture), start_daemon(capture=capture, frequency=19)
    time.sleep(3.5)
    cgroup.run(spin, 3)
    wait_for(lambda: daemon.json("status")["rate"] == "usual", "the burst to end")
    status, answer = daemon.json("status"), daemon.json("top")
    assert (status["counters"]["bursts"], status["frequency"]) == (1, 19)
    assert answer["samples"] > 200
    assert answer["total"] == pytest.approx(cgroup.cpu_seconds(), rel=0.08)
    assert share(daemon.folded(), lambda frames: "hot" in frames) > 0.95
    assert steady.json("status")["counters"]["bursts"] == 0
    assert steady.json("top")["samples"] < 80


def test_the_cpu_budget_lowers_the_rate_and_totals_stay_right(cgroup, start_daemon, spin):
    daemon = start_daemon(frequency=4000, cpu_budget="0.001%")
    busy = cgroup.start(spin, 600)
    wait_for(lambda: "to stay within the CPU budget" in daemon.log.read_text(), "a lower rate")
    status, used = daemon.json("status"), cgroup.cpu_seconds()
    assert (status["rate"], status["frequency"]) == ("slowed", 1000)
    assert status["counters"]["slowdowns"] == 1
    assert "0.001% of the machine; slowdowns for it: 1, one of" in daemon.ctl("status").stdout
    since = time.time()
    wait_for(lambda: cgroup.cpu_seconds() > used + 2, "work at the lower rate")
    busy.kill()
    busy.wait()
    assert daemon.json("top")["total"] == pytest.approx(cgroup.cpu_seconds(), rel=0.05)
    # The next bucket is slower still.
    slowed = daemon.json("top", "--since", f"@{since:.3f}", "--until", f"@{since + 1:.3f}")
    assert slowed["samples"] / slowed["total"] == pytest.approx(1000, rel=0.02)


def test_the_memory_budget_empties_caches_and_stacks_stay_whole(cgroup, start_daemon):
    daemon = start_daemon(frequency=499, memory_budget="8M")
    compile_something = ("sh", "-c", "echo '#include <regex>' | g++ -xc++ -c - -o /dev/null")

    def has_shed():
        cgroup.run(*compile_something)
        daemon.json("top")
        return daemon.json("status")["counters"]["sheddings"]

    wait_for(has_shed, "caches to be emptied")
    assert "near the memory budget of 8 MiB" in daemon.log.read_text()
    since = time.time()
    cgroup.run(*compile_something)
    time.sleep(2)  # An answer may be that old.
    stacks = daemon.folded("--since", f"@{since:.3f}", "--comm", "cc1plus")
    assert share(stacks, lambda frames: "toplev::main" in frames) > 0.8
    assert daemon.json("status")["counters"]["sheddings"] == 1
