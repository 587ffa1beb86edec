"""profctl record and snapshot: targets, endings, users and presets."""
import os
import pwd
import re
import signal
import subprocess
from pathlib import Path

import pytest
from pytest import approx

from harness import Cgroup, profctl, record, share, wait_for
from recordings import answer, column, refusal, start_profctl

pytestmark = pytest.mark.usefixtures("root")
CPUS = sorted(os.sched_getaffinity(0))


@pytest.fixture
def db(tmp_path):
    return tmp_path / "out.db"


@pytest.mark.parametrize("capture", ["auto", "perf"])
def test_a_program_of_140_ms_shows_its_shares(shares, db, capture):
    stacks = record(db, shares, options=["-F", 5000, "--capture", capture])
    for name, parts in ("two", 2), ("three", 3), ("four", 4), ("five", 5):
        assert share(stacks, lambda frames: name in frames) == approx(parts / 14, abs=0.03)


def test_threads_show_their_ratio_and_readable_names(shop, db):
    stacks = record(db, shop, "threads", 150, options=["-F", 2000])
    rows = answer(db, "top", "--by", "thread,tid")["rows"]
    assert [row["thread"] for row in rows[:2]] == ["heavy", "light"]
    assert rows[0]["self"] / rows[1]["self"] == approx(2, rel=0.1)
    assert share(stacks, lambda frames: "shop::Till<double, 2>::ring_up" in frames) > 0.6
    assert next(iter(column(db, "self", "--thread", rows[1]["tid"]))).endswith("1>::ring_up")


def test_defaults_print_save_and_pass_on_the_status(shares, tmp_path):
    (tmp_path / "profile.db").write_text("precious")
    done = profctl("record", "sh", "-c", f"{shares}; exit 7", cwd=tmp_path, check=False)
    assert done.returncode == 7
    assert "five" in done.stdout
    first, summary, *_, last = done.stderr.splitlines()
    assert first == "Recording CPU time of sh at 999 Hz until it exits."
    assert re.fullmatch(r"\d+ samples in [\d.]+ s; 0 lost, \d+ cut\.", summary)
    assert "--db profile-2.db" in last
    assert (tmp_path / "profile.db").read_text() == "precious"


@pytest.mark.parametrize("script, advice", [
    (":", "too short.*--repeat"),
    ("sleep 0.4", "asleep.*off-cpu"),
    ("sleep 60 >/dev/null 2>&1 &", "left processes running.*foreground"),
])
def test_too_few_samples_are_explained(cgroup, db, script, advice):
    def enter():
        (cgroup.path / "cgroup.procs").write_text("0")
    done = profctl("record", "-o", db, "sh", "-c", script, preexec_fn=enter)
    assert re.search(advice, done.stderr)


def test_repeat_merges_runs_of_a_millisecond(shares, db):
    done = profctl("record", "-o", db, "-F", 5000, "--repeat", 100, shares, 0.001)
    assert "until it has run 100 times" in done.stderr
    assert len(answer(db, "ps")["rows"]) > 90
    assert column(db, "total")["main"] > 0.09
    assert answer(db, "ps")["coverage"]["sampled"] == approx(1, abs=0.25)
    failed = profctl("record", "-o", db, "--repeat", 5, "false", check=False)
    assert failed.returncode == 1 and "Run 1 of 5 ended with status 1" in failed.stderr


@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_a_cpu_and_a_command_intersect(shares, shop, db, cgroup):
    cgroup.start("taskset", "-c", CPUS[0], shares, 60)
    record(db, "sh", "-c", f"taskset -c {CPUS[0]} {shop} threads 40; taskset -c {CPUS[1]} {shares}",
           options=["--cpu", CPUS[0]])
    assert list(column(db, "self", "--by", "cpu")) == [str(CPUS[0])]
    programs = column(db, "self", "--by", "comm")
    assert programs["shop"] == approx(0.12, rel=0.3) and "shares" not in programs


def test_a_unit_for_a_duration_and_a_cgroup_while_a_command_runs(shares, shop, db, cgroup):
    name = f"{cgroup.path.name}.service"
    with Cgroup(name, cgroup) as unit:
        unit.start(shares, 60)
        cgroup.start(shop, "threads", 60000)
        profctl("record", "-o", db, "--unit", cgroup.path.name, "--duration", "0.3s")
        assert list(column(db, "self", "--by", "comm")) == ["shares"]
        assert answer(db, "ps")["window"]["seconds"] < 2
        profctl("record", "-o", db, "-a", "--cgroup", cgroup.path, "sleep", 0.3)
        assert set(column(db, "self", "--by", "comm")) == {"shares", "shop"}


@pytest.mark.parametrize("target", ["pid", "command"])
def test_ctrl_c_keeps_the_data(shares, db, cgroup, target):
    if target == "pid":
        arguments = ["--pid", cgroup.start(shares, 600).pid]
    else:
        arguments = ["sh", "-c", f"echo 0 >{cgroup.path}/cgroup.procs; exec {shares} 600"]
    process = start_profctl("record", "-o", db, *arguments, start_new_session=True)
    before = cgroup.cpu_seconds()
    wait_for(lambda: cgroup.cpu_seconds() > before + 0.15, "the work")
    os.killpg(process.pid, signal.SIGINT)
    assert "Saved" in process.communicate(timeout=60)[1]
    assert process.returncode == (0 if target == "pid" else 128 + signal.SIGINT)
    assert column(db, "total")["two"] > 0.1


def test_a_duration_ends_the_command(shares, db):
    record(db, shares, 600, options=["--duration", "0.2s"])
    assert "two" in column(db, "self")


def test_under_sudo_the_command_and_the_output_are_the_users(db):
    user = pwd.getpwnam("nobody")
    environment = {**os.environ, "SUDO_UID": str(user.pw_uid), "SUDO_GID": str(user.pw_gid)}
    done = profctl("record", "-o", db, "sh", "-c", "id -u; id -G; echo $USER", env=environment)
    assert done.stdout.split() == [str(user.pw_uid), str(user.pw_gid), "nobody"]
    assert db.stat().st_uid == user.pw_uid


def test_without_root(visitor):
    done = visitor.profctl("record", "-o", "out.db", "./shares", 0.28)
    assert done.returncode == 0 and "Without root" in done.stderr, done.stderr
    totals = column(visitor.directory / "out.db", "total_percent")
    assert totals["five"] == approx(500 / 14, abs=5) and totals["_start"] > 95
    refused = visitor.profctl("record", "-e", "off-cpu", "true")
    assert refused.returncode == 1 and "needs root" in refused.stderr


def test_a_snapshot_needs_no_daemon_and_ends_with_its_process(shares, db, cgroup, tmp_path):
    child = cgroup.start("sh", "-c", f"read x; exec {shares}", stdin=subprocess.PIPE)
    process = start_profctl("--socket", tmp_path / "none", "snapshot", child.pid, "-o", db)
    child.communicate(b"\n")
    assert f"Process {child.pid} exited" in process.communicate(timeout=60)[1]
    assert column(db, "total")["five"] == approx(0.05, rel=0.3)


def test_a_snapshot_leaves_the_history_alone(start_daemon, shares, cgroup, db):
    daemon = start_daemon(frequency=200)
    child = cgroup.start(shares, 600)
    daemon.ctl("snapshot", child.pid, "-F", 5000, "--duration", "0.6s", "-o", db)
    child.kill()
    child.wait()
    taken = answer(db, "top")
    assert taken["samples"] / taken["total"] == approx(5000, rel=0.01)
    history = daemon.json("top")
    assert history["samples"] / history["total"] == approx(200, rel=0.01)
    assert history["total"] == approx(cgroup.cpu_seconds(), rel=0.3, abs=0.1)


def test_presets(shop, db, cgroup, tmp_path):
    config = tmp_path / "profd.conf"
    config.write_text("\ufeff[Preset Memory]\nEvents = page-faults, cpu-clock\nfrequency = 2kHz\n"
                      f"duration = 0.1s\ncgroup = {cgroup.path}\n[preset odd]\ncolor=1\n",
                      newline="\r\n")
    options = "--config", config, "-o", db, "--preset"
    assert profctl("record", *options, "memory").stderr.startswith(
        f"Recording page-faults, cpu-clock of everything in {cgroup.path} at 2000 Hz for 100ms.")
    assert "Recording context-switches of everything" in profctl(
        "record", *options, "memory", "-e", "cs").stderr
    assert "page-faults" in profctl("stat", "--config", config, "--preset", "memory").stdout
    assert "it has Memory, odd" in refusal("record", *options, "nothing")
    assert "unknown key 'color'" in refusal("record", *options, "odd")


def test_mistakes_get_one_line_and_leave_no_file(tmp_path):
    limit = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    for arguments, words in [
            ([], "say what to watch"),
            (["-F", limit + 1, "true"], "above the kernel's limit"),
            (["-e", "cylces", "true"], "no event named 'cylces'"),
            (["-e", ",", "true"], "names no event"),
            (["--pid", 2**31 - 1], "no process"),
            (["--cpu", 8000, "true"], "8000"),
            (["--repeat", 0, "true"], "--repeat"),
            (["-o", tmp_path / "missing" / "x.db", "true"], "cannot write")]:
        assert words in refusal("record", *arguments, cwd=tmp_path)
    assert "cannot run" in profctl("record", "/nonexistent", cwd=tmp_path, check=False).stderr
    assert list(tmp_path.iterdir()) == []
