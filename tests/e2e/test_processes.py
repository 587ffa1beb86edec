"""Each sample has the identity, mappings and files of its moment."""
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import BUILD, Cgroup, compile_workload, parse_folded, profctl, record, share, wait_for

pytestmark = pytest.mark.usefixtures("root")
both_captures = pytest.mark.parametrize("capture", ["bpf", "perf"])


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bin")
    compile_workload("lives.c", directory / "lives")
    for name in ("first", "other"):
        compile_workload("spin.c", directory / name, f"-DHOT=hot_{name}", "-no-pie")
    return directory


def comms_of(stacks, function):
    """The programs that were seen in `function`, all with whole stacks."""
    found = [frames for frames, _ in stacks if function in frames]
    assert not any(frames[1].startswith("[truncated") for frames in found), found
    return {frames[0] for frames in found}


def processes(db):
    return json.loads(profctl("--db", db, "ps", "--format", "json").stdout)["rows"]


@both_captures
def test_exec_and_rename(programs, tmp_path, capture):
    script = f"{programs}/lives rename; {programs}/lives exec {programs}/first 0.15"
    stacks = record(tmp_path / "r.db", "sh", "-c", script, options=("--capture", capture))
    assert comms_of(stacks, "before_exec") == comms_of(stacks, "before_rename") == {"lives"}
    assert comms_of(stacks, "after_rename") == {"renamed"}
    assert comms_of(stacks, "hot_first") == {"first"}
    by_comm = {row["comm"]: row for row in processes(tmp_path / "r.db")}
    assert by_comm["first"]["exe"] == str(programs / "first")
    assert by_comm["renamed"]["exe"] == str(programs / "lives")


@both_captures
def test_a_pid_that_is_used_again(programs, tmp_path, capture):
    stacks = record(
        tmp_path / "r.db",
        programs / "lives",
        "reuse",
        programs / "first",
        programs / "other",
        options=("--capture", capture),
    )
    assert comms_of(stacks, "hot_first") == {"first"} and comms_of(stacks, "hot_other") == {"other"}
    assert (
        len(
            {
                row["pid"]
                for row in processes(tmp_path / "r.db")
                if row["comm"] in ("first", "other")
            }
        )
        == 1
    )


@both_captures
@pytest.mark.parametrize("case, function", [("fork", "in_child"), ("main-exits", "after_main")])
def test_a_process_older_than_profd(programs, cgroup, start_daemon, capture, case, function):
    """It forks without exec, or has lost its main thread, and was never sampled before."""
    keep_alive = ["sh", "-c", f"exec {programs}/lives {case}"]
    process = cgroup.start(*keep_alive, stdin=subprocess.PIPE)
    wait_for(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "lives\n", "the program")
    daemon = start_daemon(frequency=999, capture=capture)
    process.stdin.close()
    process.wait()
    assert comms_of(daemon.folded(), function) == {"lives"}


def test_processes_that_live_a_millisecond(programs, tmp_path):
    script = f"for i in $(seq 300); do {programs}/first 0.0005; {programs}/other 0.0005; done"
    stacks = record(tmp_path / "r.db", "sh", "-c", script)
    assert comms_of(stacks, "hot_first") == {"first"} and comms_of(stacks, "hot_other") == {"other"}
    assert share(stacks, lambda frames: "[truncated" in ";".join(frames)) < 0.01


def test_another_library_at_the_same_address(tmp_path):
    arguments = []
    for name in ("one", "two"):
        arguments += [
            compile_workload(
                "callback.c", tmp_path / f"{name}.so", "-shared", "-fPIC", f"-DMIDDLE=in_{name}"
            ),
            f"in_{name}",
        ]
    program = compile_workload("loads_libraries.c", tmp_path / "program")
    addresses = profctl(
        "record", "-o", tmp_path / "r.db", "--", program, "unload", 0.2, *arguments
    ).stdout.split()
    assert addresses[0] == addresses[1]
    stacks = parse_folded(profctl("--db", tmp_path / "r.db", "export", "--format", "folded").stdout)
    for name in ("in_one", "in_two"):
        assert 0.4 < share(stacks, lambda frames: name in frames) < 0.6


@pytest.mark.parametrize(
    "replace",
    [
        "rm run; cp {other} run",
        "cp {other} run",
        "cp {other} new; mv new run",
        ": > run; sleep 0.1; cat {other} > run",
    ],
    ids=["deleted", "overwritten", "renamed_over", "truncated"],
)
def test_a_binary_that_is_replaced(programs, cgroup, start_daemon, tmp_path, replace):
    daemon = start_daemon(frequency=499)
    script = f"cp {programs}/first run; ./run 0.3; {replace}; ./run 0.3; rm run"
    cgroup.run("sh", "-ec", script.format(other=programs / "other"), cwd=tmp_path)
    stacks = daemon.folded("--comm", "run")
    for name in ("hot_first", "hot_other"):
        assert 0.4 < share(stacks, lambda frames: name in frames) < 0.6


def test_a_binary_overwritten_with_an_old_date_is_never_misnamed(
    programs, cgroup, start_daemon, tmp_path
):
    daemon = start_daemon(frequency=499)
    script = f"cp {programs}/first a; ./a 0.3; cp -p {programs}/other a; ln -s a b; ./b 0.3; rm a"
    cgroup.run("sh", "-ec", script, cwd=tmp_path)
    assert "hot_other" not in str(daemon.folded("--comm", "a"))
    assert "hot_first" not in str(daemon.folded("--comm", "b"))


def test_programs_deleted_just_after_they_run(programs, cgroup, start_daemon, tmp_path):
    """At this rate, a program's first sample is often in exec or in the dynamic loader."""
    daemon = start_daemon(frequency=2999)
    script = f"for i in $(seq 15); do cp {programs}/first run; ./run 0.08; rm run; done"
    cgroup.run("sh", "-ec", script, cwd=tmp_path)
    assert share(daemon.folded("--comm", "run"), lambda frames: "hot_first" in frames) > 0.9


def test_a_program_in_a_memfd(programs, tmp_path):
    stacks = record(tmp_path / "r.db", programs / "lives", "memfd", programs / "first", 0.2)
    assert share(stacks, lambda frames: frames[1] == "_start" and "hot_first" in frames) > 0.9


@pytest.mark.parametrize(
    "mount",
    [
        "mount -t tmpfs none app; cp {program} app/run",
        (
            "mount -t tmpfs none layers; mkdir layers/low layers/up layers/work; cp {program}"
            " layers/low/run; mount -t overlay none -o"
            " lowerdir=layers/low,upperdir=layers/up,workdir=layers/work app"
        ),
    ],
    ids=["equal_inodes", "overlayfs"],
)
def test_in_a_container_the_path_names_another_file(programs, tmp_path, mount):
    for directory in ("app", "layers"):
        (tmp_path / directory).mkdir()
    compile_workload("spin.c", tmp_path / "app" / "run", "-DHOT=hot_host", "-no-pie")
    script = "; ".join(
        f"unshare -mpf sh -ec 'cd {tmp_path}; {mount.format(program=programs / name)}; "
        "app/run 0.3; for i in $(seq 50); do app/run 0.001; done; sleep 0.3'"
        for name in ("first", "other")
    )
    stacks = [
        entry for entry in record(tmp_path / "r.db", "sh", "-ec", script) if "outer" in entry[0]
    ]
    assert not comms_of(stacks, "hot_host")
    for name in ("hot_first", "hot_other"):
        assert 0.4 < share(stacks, lambda frames: name in frames) < 0.6


def test_profd_in_a_pid_namespace(programs, tmp_path):
    command = [BUILD / "profctl", "record", "--format", "folded", "--", programs / "first", "0.2"]
    done = subprocess.run(
        ["unshare", "-pf", "--mount-proc", *command], capture_output=True, text=True
    )
    assert comms_of(parse_folded(done.stdout), "hot_first") == {"first"}, done.stderr
    done = subprocess.run(
        ["unshare", "-pf", *command],
        capture_output=True,
        text=True,
        env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"},
    )
    assert done.returncode == 1 and "mount it anew" in done.stderr


@pytest.mark.alone
def test_lost_records_are_made_good(programs, cgroup, start_daemon):
    daemon = start_daemon(frequency=199)
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        flood = "import mmap\nfor _ in range(30000): mmap.mmap(-1, 4096, prot=mmap.PROT_EXEC)"
        cgroup.run("taskset", "-c", 0, "/usr/bin/python3", "-c", flood)
        process = cgroup.start("taskset", "-c", 0, programs / "first", 60)
        wait_for(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "first\n", "the program")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    wait_for(lambda: comms_of(daemon.folded(), "hot_first") == {"first"}, "whole stacks")
    assert wait_for(lambda: daemon.json("status")["counters"]["lost_records"], "the count") > 0


def test_a_binary_on_a_stalled_mount(programs, cgroup, start_daemon, tmp_path):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("there is no /dev/fuse")
    server = compile_workload("stalling_fs.c", tmp_path / "fs", "-lfuse3", "-D_FILE_OFFSET_BITS=64")
    mountpoint = tmp_path / "mount"
    mountpoint.mkdir()
    file_system = subprocess.Popen([server, programs / "first", mountpoint])
    try:
        wait_for((mountpoint / "program").exists, "the mount")
        cgroup.start(mountpoint / "program", 60)
        wait_for(lambda: cgroup.cpu_seconds() > 0.05, "the program")
        file_system.send_signal(signal.SIGUSR1)
        daemon = start_daemon(frequency=199)
        cgroup.run(programs / "other", 0.5)
        stacks = daemon.folded()
        assert comms_of(stacks, "hot_other") == {"other"}
        assert {frames[1] for frames, _ in stacks if frames[0] == "program"} == {
            "[truncated: unwind info late]"
        }
    finally:
        file_system.kill()
        file_system.wait()
        subprocess.run(["umount", "-l", mountpoint], check=True)


def test_files_are_let_go_after_their_processes_exit(programs, cgroup, start_daemon, tmp_path):
    daemon = start_daemon(frequency=999)

    def descriptors():
        """But those of the system's own programs, which stay open for their next runs."""
        held = [fd for pid in daemon.pids() for fd in Path(f"/proc/{pid}/fd").iterdir()]
        return sum(not os.path.realpath(fd).startswith("/usr/") for fd in held)

    before = descriptors()
    mountpoint = tmp_path / "mount"
    mountpoint.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", mountpoint], check=True)
    try:
        cgroup.run(
            "sh",
            "-ec",
            (
                f"for i in $(seq 1000); do cp {programs}/first {mountpoint}/p$i; "
                f"{mountpoint}/p$i 0.001; [ $((i % 2)) = 0 ] || rm {mountpoint}/p$i; done"
            ),
        )
        time.sleep(0.3)
        assert len(comms_of(daemon.folded(), "hot_first")) > 250
        wait_for(
            lambda: subprocess.run(["umount", mountpoint], capture_output=True).returncode == 0,
            "the mount to be free",
            timeout=15,
        )
    finally:
        subprocess.run(["umount", "-l", mountpoint], capture_output=True)
    wait_for(lambda: descriptors() < before + 20, "descriptors to be closed")


@both_captures
def test_users_units_containers_and_pods(programs, cgroup, start_daemon, tmp_path, capture):
    container, pod = "ab" * 32, "0a1b2c3d-1111-2222-3333-444455556666"
    logs = tmp_path / "logs"
    (logs / "pods" / f"shop_cart-7d9_{pod}").mkdir(parents=True)
    (logs / "containers").mkdir()
    (logs / "containers" / f"cart-7d9_shop_api-{container}.log").touch()
    daemon = start_daemon(frequency=499, capture=capture, pod_log_dir=logs)
    with open(programs / "first") as program, Cgroup("system.slice/db.service", cgroup) as unit:
        unit.run(
            "setpriv",
            "--reuid=65534",
            f"/proc/self/fd/{program.fileno()}",
            0.6,
            pass_fds=[program.fileno()],
        )
    with Cgroup(
        (
            f"kubepods.slice/kubepods-pod{pod.replace('-', '_')}.slice/"
            f"cri-containerd-{container}.scope"
        ),
        cgroup,
    ) as group:
        group.run(programs / "other", 0.3)
    time.sleep(1)
    daemon.folded()
    shutil.rmtree(logs)
    for option, value, function in [
        ("--unit", "db.service", "hot_first"),
        ("--user", "nobody", "hot_first"),
        ("--exe", programs / "other", "hot_other"),
        ("--container", "api", "hot_other"),
        ("--container", container[:12], "hot_other"),
        ("--pod", "cart-7d9", "hot_other"),
        ("--namespace", "shop", "hot_other"),
    ]:
        assert share(daemon.folded(option, value), lambda frames: function in frames) > 0.9, option
    assert "cart-7d9" in [row["name"] for row in daemon.json("top", "--by", "pod")["rows"]]
