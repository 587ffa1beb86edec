"""Events other than CPU time: in recordings, in the history, in stat and in the list."""
import csv
import json
import subprocess

import pytest
from pytest import approx

from harness import profctl, record, share, wait_for
from recordings import answer, column, need_event, refusal, start_profctl

pytestmark = pytest.mark.usefixtures("root")
WRITES = "dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=5000", "status=none"


@pytest.fixture
def db(tmp_path):
    return tmp_path / "out.db"


def stat(*args):
    reply = json.loads(profctl("stat", "--format", "json", *args).stdout)
    return {row["event"]: row["count"] for row in reply["rows"]}


def test_probes_count_exactly_though_stacks_are_sampled(shop, db):
    need_event("uprobe:PATH")
    every, one, sale = (f"uprobe:{shop}:shop::add", f"uprobe:{shop}:shop::add(double)",
                        f"usdt:{shop}:shop:sale")
    done = profctl("record", "-o", db, "-e", f"{every},{one}", "-e", sale, shop, "calls", 40000)
    assert f"120000    {every}" in done.stderr
    assert answer(db, "top")["samples"] < 30000
    assert column(db, "self")["shop::add"] == 120000
    assert list(column(db, "self", "--by", "tid").values()) == [40000] * 3
    assert column(db, "total_percent")["shop::often"] == approx(75, abs=15)
    assert column(db, "self", "--event", one)["shop::add"] == 30000
    assert column(db, "self", "--event", sale)["shop::seldom"] == 30000


def test_a_template_is_probed_by_its_readable_name(shop):
    need_event("uprobe:PATH")
    event = f"uprobe:{shop}:shop::Till<double, 2>::ring_up"
    assert stat("-e", f"{event},cs", "--repeat", 3, shop, "threads", 1)[event] == 3


def test_probes_leave_nothing_after_sigkill(shop, db, cgroup):
    need_event("uprobe:PATH")
    watcher = cgroup.start(shop, "watch", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def state():
        watcher.stdin.write(b"\n")
        return watcher.stdout.readline()
    assert state() == b"0 0\n"
    for victim in "profctl", "profd":
        process = start_profctl("record", "-o", db, "--pid", watcher.pid,
                                "-e", f"uprobe:{shop}:shop::add,usdt:{shop}:shop:sale",
                                env={"TMPDIR": str(db.parent)})
        assert state() == b"1 1\n"
        with open(f"/proc/{process.pid}/task/{process.pid}/children") as children:
            subprocess.run(["kill", "-KILL", children.read().split()[0] if victim == "profd"
                            else str(process.pid)], check=True)
        process.communicate(timeout=60)
        assert process.returncode != 0
        wait_for(lambda: state() == b"0 0\n", "the probes to go")
        wait_for(lambda: not list(db.parent.iterdir()), "the files to go")


@pytest.mark.parametrize("event, listed", [("syscalls:sys_enter_write",) * 2,
                                           ("kprobe:vfs_write", "kprobe:FUNC")])
def test_kernel_events_count_exactly(db, event, listed):
    need_event(listed)
    stacks = record(db, *WRITES, options=["-e", event])
    assert sum(count for _, count in stacks) == 5000
    assert share(stacks, lambda frames: "__libc_start_main" in frames) > 0.5
    assert stat("-e", event, *WRITES) == {event: 5000}


def test_hardware_events(shares, db):
    need_event("cycles")
    record(db, shares, options=["-e", "cycles,instructions"])
    assert column(db, "total_percent")["five"] == approx(500 / 14, abs=10)
    assert stat("-e", "instructions", shares)["instructions"] == approx(
        answer(db, "top", "--event", "instructions")["total"], rel=0.5)


@pytest.mark.parametrize("capture", ["auto", "perf"])
def test_several_events_at_once(shop, db, capture):
    record(db, shop, "pages", 20000, options=["-e", "faults,cpu-clock,cs", "--capture", capture])
    assert answer(db, "top")["events"] == ["page-faults", "cpu-clock", "context-switches"]
    assert column(db, "total")["shop::touch"] == approx(20000, rel=0.5)
    assert column(db, "total_percent", "--event", "cpu-clock")["shop::touch"] > 30


def test_off_cpu_and_wall(shares, db):
    need_event("off-cpu")
    record(db, "sh", "-c", f"sleep 0.3; exec {shares}", options=["-e", "off-cpu,wall"])
    blocked, wall = column(db, "total"), column(db, "total", "--event", "wall")
    assert 0.29 < blocked["clock_nanosleep"] < 1
    # The call itself takes a little CPU time, which only the wall clock counts.
    assert 0 <= wall["clock_nanosleep"] - blocked["clock_nanosleep"] < 0.01
    assert "five" not in blocked and wall["five"] == approx(0.05, rel=0.3)
    assert answer(db, "top")["coverage"]["cut"] < 0.02
    assert [name for name in blocked if name.startswith("bpf_")] == []


def test_off_cpu_sees_a_thread_that_never_wakes(db, cgroup):
    need_event("off-cpu")
    sleeper = cgroup.start("sleep", 600)
    wait_for(lambda: "nanosleep" in open(f"/proc/{sleeper.pid}/wchan").read(), "the sleep")
    profctl("record", "-o", db, "-e", "off-cpu", "--pid", sleeper.pid, "--duration", "0.3s")
    assert column(db, "total")["__libc_start_main"] == approx(
        answer(db, "top")["window"]["seconds"], abs=0.15)


def test_many_short_waits_take_few_stacks(shop, db):
    need_event("off-cpu")
    record(db, shop, "pingpong", 10000, options=["-e", "off-cpu"])
    top = answer(db, "top")
    assert 0 < top["samples"] <= 2 * 999 * top["window"]["seconds"] + 2
    assert column(db, "total")["shop::bounce"] > 0


def test_off_cpu_and_page_faults_can_be_always_on(start_daemon, cgroup, shop):
    need_event("off-cpu")
    daemon = start_daemon(events="off-cpu, page-faults", frequency=499)
    cgroup.run("sleep", 0.4)
    cgroup.run(shop, "pages", 50000)

    def total(event, function):
        return daemon.json("top", "--event", event, "--function", function)["total"]
    assert 0.39 < total("off-cpu", "clock_nanosleep") < 1.5
    assert total("page-faults", "shop::touch") == approx(50000, rel=0.2)
    assert daemon.json("top")["event"] == "cpu-clock"


def test_stat_agrees_with_perf_stat(shop, shares):
    command = "sh", "-c", f"{shop} pages 5000; {shares}"
    perf = subprocess.run(["perf", "stat", "-x,", "-e", "task-clock,page-faults", *command],
                          capture_output=True, text=True, check=True)
    theirs = {row[2]: float(row[0]) for row in csv.reader(perf.stderr.splitlines()) if row[2]}
    ours = stat(*command)
    assert ours["page-faults"] == approx(theirs["page-faults"], rel=0.01)
    assert ours["task-clock"] * 1000 == approx(theirs["task-clock"], rel=0.25)


def test_stat_repeats_and_passes_on_the_status(shop):
    assert stat("-e", "faults", "--repeat", 20, shop, "pages", 1000)["page-faults"] == approx(
        20 * stat("-e", "faults", shop, "pages", 1000)["page-faults"], rel=0.05)
    done = profctl("stat", "sh", "-c", "exit 3", check=False)
    assert done.returncode == 3 and "CPUs" in done.stdout and "s elapsed" in done.stderr


def test_stat_of_a_process_a_cgroup_and_their_intersections(shop, cgroup):
    child = cgroup.start(shop, "threads", 60000)
    wait_for(lambda: cgroup.cpu_seconds() > 0.02, "the threads")
    for target in (["--pid", child.pid], ["--cgroup", cgroup.path],
                   ["--cgroup", cgroup.path, "--pid", child.pid],
                   ["--cgroup", cgroup.path, "--cpu", 0, "--pid", child.pid]):
        before = cgroup.cpu_seconds()
        counted = stat("-e", "task-clock", "--duration", "0.2s", *target)["task-clock"]
        assert (0 if "--cpu" in target else 0.01) <= counted < cgroup.cpu_seconds() - before + 0.05
    assert stat("-e", "faults", "--cgroup", cgroup.path, shop, "pages", 99) == {"page-faults": 0}


def test_stat_without_root(visitor):
    done = visitor.profctl("stat", "--format", "csv", "./shares")
    rows = {row["event"]: row for row in csv.DictReader(done.stdout.splitlines())}
    assert float(rows["task-clock"]["count"]) == approx(0.14, rel=0.3), done.stderr


def test_the_list_and_the_refusals_agree(shop, tmp_path):
    rows = {row["event"]: row for row in
            json.loads(profctl("events", "--format", "json").stdout)["rows"]}
    assert rows["cpu-clock"]["available"]
    for listed, event in ("cycles",) * 2, ("rXXXX", "r00c0"), ("kprobe:FUNC", "kprobe:vfs_write"):
        if not rows[listed]["available"]:
            assert "is missing: this" in refusal("record", "-e", event, "true", cwd=tmp_path)
            assert "is missing: this" in refusal("stat", "-e", event, "true")
    need_event("sched:sched_switch")
    assert "no tracepoint sched:nope" in refusal("stat", "-e", "sched:nope", "true")
    need_event("uprobe:PATH")
    probes = profctl("events", "--file", shop, "SHOP:").stdout
    assert f"usdt:{shop}:shop:sale" in probes and f"uprobe:{shop}:shop::add" in probes
    for event, words in [(f"uprobe:{shop}:nope", "has no function nope"),
                         (f"usdt:{shop}:shop:nope", "has no USDT probe"),
                         (f"uprobe:{__file__}:main", "not an ELF"),
                         (f"uprobe:{tmp_path}/none:main", "cannot read"),
                         ("uprobe:main", "uprobe:PATH:FUNC")]:
        assert words in refusal("stat", "-e", event, "true")
