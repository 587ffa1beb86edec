"""The daemon's life: starting, keeping history, being controlled, and its privileges."""
import os
import re
import signal
import socket
import stat
import subprocess
import time
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, Daemon, compile_workload, parse_folded, profctl, share, wait_for


@pytest.fixture(scope="module")
def spin(tmp_path_factory):
    return compile_workload("spin.c", tmp_path_factory.mktemp("bin") / "spin")


def refusal(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0 and done.stderr.count("\n") == 1, done.stderr
    return done.stderr


def field(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return dict(line.split(":\t", 1) for line in lines if ":\t" in line)[name]


def test_deleted_programs_are_found_in_their_windows_after_a_restart(cgroup, tmp_path):
    windows = {}
    with Daemon(tmp_path, cgroup, frequency=199) as daemon:
        for name in ("alpha", "beta"):
            program = compile_workload("spin.c", tmp_path / name, f"-DHOT=hot_{name}")
            started = time.time()
            cgroup.run(program, 0.5)
            windows[name] = ("--since", f"@{started:.3f}", "--until", f"@{time.time():.3f}")
            program.unlink()
            if name == "alpha":
                time.sleep(1)
                daemon.folded()
    with Daemon(tmp_path, cgroup) as daemon:
        for name, window in windows.items():
            stacks = daemon.folded(*window)
            assert {frames[0] for frames, _ in stacks} <= {name, "python3"}
            assert share(stacks, lambda frames: f"hot_{name}" in frames) > 0.9


@pytest.mark.parametrize("capture", ["bpf", "perf"])
def test_cpu_seconds_agree_with_the_kernel_across_a_change_of_rate(
    cgroup, start_daemon, spin, capture
):
    daemon = start_daemon(frequency=499, capture=capture)
    assert daemon.json("status")["capture"] == capture
    cgroup.run(spin, 1)
    daemon.ctl("set", "frequency=1499")
    cgroup.run(spin, 1)
    answer = daemon.json("top")
    assert answer["total"] == pytest.approx(cgroup.cpu_seconds(), rel=0.08)
    assert answer["coverage"]["sampled"] == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("capture", ["bpf", "perf"])
def test_only_the_cgroup_is_sampled(cgroup, start_daemon, spin, tmp_path, capture):
    outsider = compile_workload("spin.c", tmp_path / "outsider")
    daemon = start_daemon(frequency=499, capture=capture)
    subprocess.run([outsider, "0.2"], check=True)
    cgroup.run(spin, 0.2)
    comms = {frames[0] for frames, _ in daemon.folded()}
    assert "spin" in comms and "outsider" not in comms


def test_pause_resume_and_set_are_logged_and_shown(cgroup, start_daemon, spin, tmp_path):
    unseen = compile_workload("spin.c", tmp_path / "unseen")
    daemon = start_daemon(frequency=199)
    daemon.ctl("pause")
    assert daemon.json("status")["state"] == "paused"
    cgroup.run(unseen, 0.2)
    daemon.ctl("resume")
    cgroup.run(spin, 0.2)
    comms = {frames[0] for frames, _ in daemon.folded()}
    assert "spin" in comms and "unseen" not in comms

    assert "49 Hz" in daemon.ctl("set", "frequency=49", "--duration", "1s").stdout
    wait_for(lambda: daemon.json("status")["frequency"] == 199, "the rate to return")
    daemon.ctl("pause", "--duration", "500ms")
    wait_for(lambda: daemon.json("status")["state"] == "sampling", "the pause to end")
    for text in (daemon.ctl("status").stdout, daemon.log.read_text()):
        assert "set frequency=49 for 1s" in text and "root" in text
    for bad, cause in [
        ("frequency=fast", "fast"),
        ("colour=red", "colour"),
        ("frequency=9999999", "limit"),
    ]:
        assert cause in refusal([BUILD / "profctl", "--socket", daemon.socket, "set", bad])


def test_reload_takes_a_good_file_and_refuses_a_bad_one(start_daemon, tmp_path):
    config = tmp_path / "profd.conf"
    config.write_text("frequency = 23\n")
    daemon = start_daemon(config=config)
    config.write_bytes(b"\xef\xbb\xbf# saved on Windows\r\n\r\nFrequency = 29 Hz  # odd\r\n")
    daemon.ctl("reload")
    assert daemon.json("status")["frequency"] == 29
    config.write_text("frequency = 31\nfrequncy = 5\n")
    assert "frequncy" in refusal([BUILD / "profctl", "--socket", daemon.socket, "reload"])
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "keeping the old configuration" in daemon.log.read_text(), "the log")
    assert daemon.json("status")["frequency"] == 29
    config.write_text("frequency = 37\nquery-timeout = 30s\n")
    server = daemon.pids()
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: daemon.pids() != server, "a new server")
    assert daemon.json("status")["frequency"] == 37


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"frequency": "often"}, "often"),
        ({"frequency": 10**7}, "limit"),
        ({"colour": 1}, "colour"),
        ({"capture": "magic"}, "magic"),
        ({"listen": "7763"}, "ADDR:PORT"),
        ({"cgroup": "/tmp"}, "cgroup v2"),
        ({"config": "/no/such.conf"}, "/no/such.conf"),
        ({"token_file": "/no/token"}, "/no/token"),
        ({"state_dir": "/proc/no"}, "/proc/no"),
        ({"max_size": "1K"}, "max-size"),
        ({"events": "cycles"}, "cycles"),
    ],
)
def test_bad_settings_get_one_line(cgroup, tmp_path, settings, cause):
    daemon = Daemon(tmp_path, cgroup)
    daemon.settings.update(settings)
    assert cause in refusal(daemon.command())
    assert not daemon.socket.exists()


def test_a_second_profd_refuses_to_start(cgroup, start_daemon, tmp_path):
    first = start_daemon()
    assert "another profd" in refusal(Daemon(tmp_path, cgroup, state_dir=first.state).command())
    assert "listening" in refusal(Daemon(tmp_path, cgroup, socket=first.socket).command())
    assert first.json("status")["state"] == "sampling"


def test_helpers_have_no_privileges_and_state_is_closed(cgroup, start_daemon, spin):
    daemon = start_daemon(frequency=199)
    cgroup.run(spin, 0.1)
    daemon.folded()
    sampler, *helpers = daemon.pids()
    assert {field(pid, "Name") for pid in helpers} >= {
        "profd-keeper",
        "profd-server",
        "profd-worker",
    }
    for pid in helpers:
        assert [
            int(field(pid, name), 16) for name in ("CapPrm", "CapBnd", "NoNewPrivs", "Seccomp")
        ] == [0, 0, 1, 2]
    module, override, network = 1 << 16, 1 << 1, 1 << 12
    assert int(field(sampler, "CapPrm"), 16) & (module | override | network) == 0
    libraries = Path(f"/proc/{sampler}/maps").read_text()
    assert not any(name in libraries for name in ("libcurl", "libgnutls", "libsqlite", "libdw"))
    for path in (daemon.state, daemon.socket, *daemon.state.iterdir()):
        assert path.stat().st_mode & stat.S_IRWXO == 0, path


def test_helpers_that_die_are_replaced_and_nothing_is_lost(cgroup, start_daemon, spin):
    daemon = start_daemon(frequency=499)
    cgroup.run(spin, 0.3)
    time.sleep(1.1)
    for pid in daemon.pids()[1:]:
        os.kill(pid, signal.SIGKILL)
    cgroup.run(spin, 0.3)
    stacks = daemon.folded("--comm", "spin")
    assert sum(count for frames, count in stacks if "hot" in frames) == pytest.approx(300, rel=0.25)


def test_it_pets_the_watchdog(cgroup, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(30)
        process = subprocess.Popen(
            Daemon(tmp_path, cgroup).command(),
            env={
                **os.environ,
                "NOTIFY_SOCKET": str(tmp_path / "notify"),
                "WATCHDOG_USEC": "400000",
            },
        )
        try:
            messages = [manager.recv(1024) for _ in range(5)]
        finally:
            process.terminate()
    assert process.wait() == 0 and b"READY=1" in messages and messages.count(b"WATCHDOG=1") >= 3


def test_snapshot_through_the_daemon(cgroup, start_daemon, spin, tmp_path):
    daemon = start_daemon()
    process = cgroup.start(spin, 60)
    (tmp_path / "profile.db").write_text("mine")
    done = daemon.ctl("snapshot", process.pid, "--duration", "1s", cwd=tmp_path)
    assert "hot" in done.stdout and "Saved profile-2.db" in done.stderr
    assert (tmp_path / "profile.db").read_text() == "mine"
    stacks = parse_folded(
        profctl("--db", tmp_path / "profile-2.db", "export", "--format", "folded").stdout
    )
    assert share(stacks, lambda frames: frames[1] == "_start" and "hot" in frames) > 0.95
    assert daemon.json("status")["frequency"] == 19 and not list(daemon.state.glob("snapshot-*"))
    for pid, cause in [("4194303", "no process"), ("abc", "not a PID"), (os.getpid(), "outside")]:
        assert cause in refusal(
            [BUILD / "profctl", "--socket", daemon.socket, "snapshot", str(pid)]
        )


def test_every_flag_is_a_key_in_the_manual():
    flags = re.findall(
        r"^  --([\w-]+)=", subprocess.check_output([BUILD / "profd", "--help"], text=True), re.M
    )
    manual = (SOURCE / "man" / "profd.conf.5").read_text().replace("\\-", "-")
    assert set(re.findall(r'^\.BI ([\w-]+) " = ', manual, re.M)) == set(flags) - {"config"}


def test_sampling_does_not_fall_in_step_with_periodic_work(cgroup, start_daemon, tmp_path):
    daemon = start_daemon(frequency=500)
    cgroup.run(compile_workload("periodic.c", tmp_path / "periodic"), 2)
    assert 0.08 < share(daemon.folded(), lambda frames: "brief" in frames) < 0.35
