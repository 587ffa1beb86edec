"""Names in what is really sampled: recordings, the daemon's history, and doctor's advice."""
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from debuginfod_server import HANG, DebuginfodServer
from harness import BUILD, compile_workload, parse_folded, profctl, record, share, wait_for
from naming import (build_id, by_build_id, function_named, helper_pids, keep_debug_file, offsets_of,
                    output_of)

FAST = 499
BRIEFLY = "0.25"


def is_inlined(frames):
    return frames[-3:] == ["outer", "middle", "innermost"]


def mostly(stacks, wanted):
    return bool(stacks) and share(stacks, wanted) > 0.5


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return compile_workload("names_inline.c", tmp_path_factory.mktemp("built") / "app", "-g")


@pytest.fixture
def stripped(built, tmp_path):
    output_of("strip", "-o", tmp_path / "app", built)
    return tmp_path / "app"


@pytest.fixture
def is_unnamed(built):
    start, = offsets_of(built, [function_named(built, "outer").address])
    return lambda frames: frames[-1] == f"app+{start:#x}"


def test_a_recording_has_inlined_kernel_and_vdso_frames(root, built, tmp_path):
    stacks = record(tmp_path / "p.db", "sh", "-c",
                    f"{built} {BRIEFLY}; dd if=/dev/zero of=/dev/null bs=1M count=3000; "
                    "/usr/bin/python3 -c 'import time\nfor _ in range(1500000): time.time()'")
    assert mostly([stack for stack in stacks if stack[0][0] == "app"], is_inlined)
    assert mostly([stack for stack in stacks if stack[0][0] == "dd"],
                  lambda frames: "vfs_read_[k]" in frames)
    rows = json.loads(profctl("--db", tmp_path / "p.db", "top", "--format", "json").stdout)["rows"]
    assert any(row["image"] == "[vdso]" and "clock_gettime" in row["name"] for row in rows)


def test_a_recording_finds_a_debuglink_after_its_command_exits(root, built, stripped, tmp_path):
    debug_file = keep_debug_file(built, tmp_path / ".debug" / "app.debug")
    output_of("objcopy", f"--add-gnu-debuglink={debug_file}", stripped)
    assert mostly(record(tmp_path / "p.db", stripped, "0.1"), is_inlined)


def test_a_bpf_program_that_came_and_went_has_its_name(start_daemon, cgroup, tmp_path):
    listed = Path("/proc/sys/net/core/bpf_jit_kallsyms")
    if not listed.exists() or listed.read_text() != "1\n":
        pytest.skip("this kernel does not compile and list BPF programs")
    daemon = start_daemon(frequency=FAST)
    cgroup.run(compile_workload("names_bpf.c", tmp_path / "app"), BRIEFLY)
    wait_for(lambda: mostly(daemon.folded(), lambda frames: frames[-1].endswith("_spinner_[k]")),
             "its name")


def test_deleted_replaced_and_memory_files_keep_their_own_names(start_daemon, cgroup, built,
                                                                tmp_path):
    daemon = start_daemon(frequency=FAST)
    other = compile_workload("spin.c", tmp_path / "other")
    first = cgroup.start(shutil.copy(built, tmp_path / "app"), BRIEFLY)
    other.rename(tmp_path / "app")
    second = cgroup.start(tmp_path / "app", BRIEFLY)
    (tmp_path / "app").unlink()
    with open(os.memfd_create("app"), "wb") as memory:
        memory.write(built.read_bytes())
        memory.flush()
        third = cgroup.start(f"/proc/self/fd/{memory.fileno()}", BRIEFLY,
                             pass_fds=[memory.fileno()])
    for process, wanted in [(first, is_inlined), (second, lambda frames: frames[-1] == "hot"),
                            (third, is_inlined)]:
        process.wait()
        wait_for(lambda: mostly(daemon.folded("--pid", process.pid), wanted), "its names")


@pytest.mark.parametrize("kept", [0, None])
def test_a_library_changed_in_place_never_lends_its_new_names(start_daemon, cgroup, tmp_path, kept):
    daemon = start_daemon(frequency=FAST)
    library = compile_workload("spin.c", tmp_path / "lib.so", "-shared", "-fPIC")
    newer = compile_workload("spin.c", tmp_path / "new.so", "-shared", "-fPIC", "-DHOT=new")
    output_of("gcc", "-o", tmp_path / "app", library)
    cgroup.run(tmp_path / "app", BRIEFLY)
    library.write_bytes(newer.read_bytes()[:kept])
    stacks = wait_for(lambda: daemon.folded("--comm", "app"), "samples")
    assert mostly(stacks, lambda frames: frames[-1].startswith(("hot", "lib.so+0x", "[truncated")))
    assert share(stacks, lambda frames: "new" in frames) == 0


@pytest.mark.parametrize("restart", [False, True])
def test_history_gains_names_when_the_debug_file_comes(start_daemon, cgroup, built, stripped,
                                                       is_unnamed, tmp_path, restart):
    daemon = start_daemon(frequency=FAST, debug_dir=tmp_path / "debug")
    cgroup.run(stripped, BRIEFLY)
    wait_for(lambda: mostly(daemon.folded(), is_unnamed), "unnamed frames")
    stripped.unlink()
    if restart:
        daemon.stop()
    keep_debug_file(built, by_build_id(tmp_path / "debug", built))
    if restart:
        daemon.start()
    wait_for(lambda: mostly(daemon.folded(), is_inlined), "names")


def test_a_reload_finds_a_debug_file_beside_a_running_program(start_daemon, cgroup, built, stripped,
                                                              is_unnamed, tmp_path):
    debug_file = keep_debug_file(built, tmp_path / "later" / "app.debug")
    output_of("objcopy", f"--add-gnu-debuglink={debug_file}", stripped)
    daemon = start_daemon(frequency=FAST)
    cgroup.start(stripped, 60)
    wait_for(lambda: mostly(daemon.folded(), is_unnamed), "unnamed frames")
    debug_file.rename(tmp_path / "app.debug")
    daemon.ctl("reload")
    wait_for(lambda: share(daemon.folded(), is_unnamed) == 0, "names")
    assert mostly(daemon.folded(), is_inlined)


def test_symbolize_improves_the_live_history(start_daemon, cgroup, built, stripped, is_unnamed):
    daemon = start_daemon(frequency=FAST)
    cgroup.run(stripped, BRIEFLY)
    wait_for(lambda: mostly(daemon.folded(), is_unnamed), "unnamed frames")
    assert "Improved" in daemon.ctl("symbolize", "--symbols", built.parent).stdout
    assert mostly(daemon.folded(), is_inlined)


def test_a_container_has_its_own_debug_files(start_daemon, cgroup, tmp_path):
    daemon = start_daemon(frequency=FAST)
    container = tmp_path / "container"
    container.mkdir()
    program = compile_workload("names_inline.c", container / "app", "-g", "-static")
    keep_debug_file(program, by_build_id(container / "usr/lib/debug", program))
    output_of("strip", program)
    cgroup.start("unshare", "--mount", "--root", container, "/app", 60)
    wait_for(lambda: mostly(daemon.folded("--comm", "app"), is_inlined), "names")


def test_a_copied_build_id_changes_no_other_names(start_daemon, cgroup, built, stripped, tmp_path):
    keep_debug_file(built, by_build_id(tmp_path / "debug", built))
    daemon = start_daemon(frequency=FAST, debug_dir=tmp_path / "debug")
    copy = compile_workload("spin.c", tmp_path / "copy", "-g", "-DHOT=impostor",
                            f"-Wl,--build-id=0x{build_id(built)}")
    output_of("strip", "-o", tmp_path / "bare", copy)
    for program in (copy, tmp_path / "bare", stripped):
        cgroup.run(program, BRIEFLY)
    wait_for(lambda: mostly(daemon.folded("--comm", "app"), is_inlined), "names")
    assert mostly(daemon.folded("--comm", "copy"), lambda frames: frames[-1] == "impostor")
    assert mostly(daemon.folded("--comm", "bare"), lambda frames: frames[-1].startswith("bare+0x"))


def test_a_copied_build_id_gets_no_names_once_its_file_is_gone(root, built, tmp_path):
    copy = compile_workload("spin.c", tmp_path / "copy", "-s", "-fno-asynchronous-unwind-tables",
                            f"-Wl,--build-id=0x{build_id(built)}")
    before = record(tmp_path / "p.db", copy, BRIEFLY)
    copy.unlink()
    report = profctl("--db", tmp_path / "p.db", "symbolize", "--symbols",
                     keep_debug_file(built, tmp_path / "app.debug"), check=False).stdout
    assert "describes other code" in report
    after = parse_folded(profctl("--db", tmp_path / "p.db", "export", "--format", "folded").stdout)
    assert mostly(after, lambda frames: frames[-1].startswith("copy+0x")), before


def test_a_debug_file_that_a_user_owns_is_not_trusted(start_daemon, cgroup, built, stripped,
                                                      is_unnamed, tmp_path):
    os.chown(keep_debug_file(built, by_build_id(tmp_path / "debug", built)), 65534, 65534)
    daemon = start_daemon(frequency=FAST, debug_dir=tmp_path / "debug")
    cgroup.run(stripped, BRIEFLY)
    wait_for(lambda: mostly(daemon.folded(), is_unnamed), "unnamed frames")
    assert "other than root" in daemon.log.read_text()


def test_debuginfod_brings_names_and_its_faults_cost_nothing(start_daemon, cgroup, built, stripped,
                                                             tmp_path):
    junk = compile_workload("spin.c", tmp_path / "junk", "-DHOT=junk_hot", "-g")
    hung = compile_workload("spin.c", tmp_path / "hung", "-DHOT=hung_hot", "-g")
    output_of("strip", "--strip-debug", junk, hung)
    files = {build_id(built): keep_debug_file(built, tmp_path / "served").read_bytes(),
             build_id(junk): b"<html>Sign in</html>", build_id(hung): HANG}
    with DebuginfodServer(files) as server:
        daemon = start_daemon(frequency=FAST, debuginfod=server.url)
        cgroup.run(junk, BRIEFLY)
        cgroup.run(stripped, BRIEFLY)
        wait_for(lambda: mostly(daemon.folded("--comm", "app"), is_inlined), "fetched names")
        wait_for(lambda: daemon.folded() and "not an ELF" in daemon.log.read_text(), "the junk")
        daemon.ctl("reload")
        cgroup.run(hung, BRIEFLY)
        cgroup.run(junk, BRIEFLY)
        wait_for(lambda: daemon.folded() and build_id(hung) in server.asked, "the hanging request")
        for name in ("junk", "hung"):
            assert mostly(daemon.folded("--comm", name), lambda frames: frames[-1] == f"{name}_hot")
        daemon.stop()
    assert len(server.asked) == len(set(server.asked))
    assert os.listdir(daemon.state / "debuginfod") == [build_id(built)]


def test_the_worker_is_confined_holds_no_file_and_restarts(start_daemon, cgroup, built, tmp_path):
    daemon = start_daemon(frequency=FAST)
    cgroup.run(built, BRIEFLY)
    wait_for(lambda: mostly(daemon.folded(), is_inlined), "names")
    worker, = helper_pids(daemon, "profd-worker", "names")
    for pid in (worker, *helper_pids(daemon, "profd-keeper")):
        status = Path(f"/proc/{pid}/status").read_text()
        assert "CapEff:\t0000000000000000" in status and "Seccomp:\t2" in status
    wait_for(lambda: str(built) not in Path(f"/proc/{worker}/maps").read_text(), "the file to go")
    os.kill(worker, signal.SIGKILL)
    cgroup.run(compile_workload("spin.c", tmp_path / "next"), BRIEFLY)
    wait_for(lambda: mostly(daemon.folded("--comm", "next"), lambda frames: frames[-1] == "hot"),
             "a new worker")


def test_doctor_ranks_what_is_missing_and_names_the_package(root, stripped, tmp_path):
    record(tmp_path / "p.db", "sh", "-c",
           f"{stripped} 0.6; head -c 20M /dev/zero | /usr/bin/gzip >/dev/null")
    report = json.loads(profctl("--db", tmp_path / "p.db", "doctor", "--format", "json").stdout)
    first = report["findings"][0]
    assert (first["kind"], first["subject"]) == ("unnamed", str(stripped)) and first["share"] > 0.4
    assert first["build_id"] == build_id(stripped) and "symbolize --symbols" in first["command"]
    gzip = next(finding for finding in report["findings"] if finding["subject"].endswith("/gzip"))
    assert "apt install gzip-dbgsym" in gzip["command"]
    table = profctl("--db", tmp_path / "p.db", "doctor", "--comm", "gzip").stdout
    assert "gzip-dbgsym" in table and str(stripped) not in table


def test_doctor_with_a_daemon_explains_cut_stacks_of_a_pid(start_daemon, cgroup, tmp_path):
    daemon = start_daemon(frequency=FAST, stack_size="4K")
    process = cgroup.start(compile_workload("names_inline.c", tmp_path / "big", "-DBALLAST=20000"),
                           BRIEFLY)
    process.wait()
    report = wait_for(lambda: (answer := daemon.json("doctor", process.pid))["findings"] and answer,
                      "findings")
    first = report["findings"][0]
    assert (first["kind"], first["subject"]) == ("cut", "big") and "stack-size" in first["remedy"]
    assert {"name": "daemon", "ok": True}.items() <= report["checks"][0].items()
    daemon.ctl("pause")
    assert "profctl resume" in daemon.ctl("doctor").stdout


def checks_by_name(*prefix, tmp_path):
    done = subprocess.run([*prefix, BUILD / "profctl", "--socket", tmp_path / "none", "doctor",
                           "--format", "json"], capture_output=True, text=True)
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def test_doctor_without_a_daemon(root, tmp_path):
    checks = checks_by_name(tmp_path=tmp_path)
    assert not checks["daemon"]["ok"] and checks["privileges"]["ok"] and checks["perf events"]["ok"]
    assert "PMU" in checks
    for mistake in (["--since", "never"], ["twelve"], ["--format", "svg"]):
        done = profctl("--socket", tmp_path / "none", "doctor", *mistake, check=False)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    checks = checks_by_name("setpriv", "--bounding-set=-sys_admin,-syslog", tmp_path=tmp_path)
    assert checks["privileges"]["text"] == "missing CAP_SYS_ADMIN, CAP_SYSLOG"


def test_doctor_says_when_kernel_addresses_are_hidden(root, tmp_path):
    (tmp_path / "two").write_text("2\n")
    (tmp_path / "kallsyms").write_text("0000000000000000 T _stext\n0000000000000000 T _etext\n")
    # Only this private mount namespace sees the made-up files.
    hidden = ["unshare", "--mount", "sh", "-c",
              f"mount --bind {tmp_path}/two /proc/sys/kernel/kptr_restrict && "
              f'mount --bind {tmp_path}/kallsyms /proc/kallsyms && exec "$@"', "sh"]
    assert "kptr_restrict=1" in checks_by_name(*hidden, tmp_path=tmp_path)["kernel names"]["remedy"]
    output_of(*hidden, BUILD / "profctl", "record", "-o", tmp_path / "p.db", "--", "dd",
              "if=/dev/zero", "of=/dev/null", "bs=1M", "count=3000")
    stacks = parse_folded(profctl("--db", tmp_path / "p.db", "export", "--format", "folded").stdout)
    assert mostly(stacks, lambda frames: frames[-1] == "[kernel]+0x0_[k]")
    assert "kptr_restrict=1" in profctl("--db", tmp_path / "p.db", "doctor").stdout
