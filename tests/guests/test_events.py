"""Events that need a PMU, kprobes or the whole machine."""
import pytest

from stacks import assert_spins, count, with_frame

pytestmark = pytest.mark.guests("amd64", "arm64", "armhf")
WRITES = "dd if=/dev/zero of=/dev/null bs=1 count=500 status=none"


def all_writes(guest):
    """Without BPF a count is an estimate, and profctl says so."""
    return pytest.approx(500, rel=0.1) if guest.machine.arch == "armhf" else 500


@pytest.mark.guests("arm64")
@pytest.mark.parametrize("event", ["cycles", "r11"])
def test_hardware_events(guest, event):
    assert_spins(guest.record("spin 1", f"-F 199 -e {event}"), 0.6)


def test_kprobes(guest):
    stacks = guest.record(WRITES, "-e kprobe:vfs_write")
    assert count(stacks, with_frame("vfs_write")) > 0, stacks
    assert guest.json("--db last.db top")["total"] == all_writes(guest)
    done = guest.attempt("profctl record -e kprobe:no_such -- true")
    assert done.returncode != 0 and len(done.stderr.splitlines()) == 1, done.stderr


def test_counting(guest):
    events = ["kprobe:vfs_write"] + ["cycles"] * (guest.machine.arch == "arm64")
    guest.sh(f"profctl stat -o counts.json {' '.join('-e ' + name for name in events)} -- {WRITES}")
    counts = {row["event"]: row["count"] for row in guest.read_json("counts.json")["rows"]}
    assert counts["kprobe:vfs_write"] == all_writes(guest) and counts.get("cycles", 1) > 0
    assert "context-switches" in guest.sh("profctl stat -a --duration 1s 2>&1")
    assert "sched:sched_switch" in guest.sh("profctl events sched:")


@pytest.mark.guests("amd64", "arm64")
def test_time_off_the_cpu(guest):
    stacks = guest.record("sleep 2", "-e off-cpu")
    assert 1.8 < guest.json("--db last.db top")["total"] < 3
    assert count(stacks, with_frame("nanosleep")) > 0.7 * count(stacks, bool)
    assert count(stacks, with_frame("bpf_trampoline")) == 0, stacks


def test_all_cpus_or_one(guest):
    assert_spins([stack for stack in guest.record("spin 1", "-F 199 -a") if stack[0][0] == "spin"])
    elsewhere = guest.record("taskset 2 spin 1", "-F 199 -a --cpu 0")
    assert count(elsewhere, with_frame("outer")) == 0


def test_the_kernels_limit_on_the_rate_is_named(guest):
    with guest.setting("perf_event_max_sample_rate", 1000):
        done = guest.attempt("profctl record -F 5000 -- true")
    assert done.returncode != 0 and "perf_event_max_sample_rate" in done.stderr


@pytest.mark.guests("amd64")
def test_throttling_is_noted(guest):
    """The limit is back up before the end, so only the kernel's own records can tell."""
    limit = "/proc/sys/kernel/perf_event_max_sample_rate"
    with guest.setting("perf_event_max_sample_rate", 5000):
        assert "throttled" not in guest.sh("profctl record -F 99 -o calm.db -- spin 0.5 2>&1")
        assert "throttled" in guest.sh(f"""profctl record -F 999 -o throttled.db -- \
            sh -c 'echo 1 >{limit}; spin 1; echo 5000 >{limit}' 2>&1""")
