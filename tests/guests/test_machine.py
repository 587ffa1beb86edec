"""profd on a whole machine, whose state the tests change."""
import pytest

from stacks import assert_spins, count, with_frame

pytestmark = pytest.mark.guests("amd64")
CAP_IPC_LOCK, CAP_SYS_PTRACE, CAP_SYS_ADMIN, CAP_SYS_RESOURCE, CAP_SYSLOG = 14, 19, 21, 24, 34


def without(*capabilities):
    return " ".join(f"kernel-work without {number}" for number in capabilities)


@pytest.mark.short
@pytest.mark.guests("amd64", "arm64", "armhf", "arm64-16k", "arm64-64k")
def test_whole_machine_is_sampled_under_separate_accounts(guest):
    with guest.daemon():
        guest.sh("cp /usr/bin/spin warm-up; ./warm-up 0.5")  # An emulated worker starts slowly.
        guest.catch_up()
        guest.sh("spin 1.5; sleep 1")
        status = guest.json("status")
        stacks = guest.folded("")
        processes = guest.sh("grep -lx 'Name:.profd.*' /proc/[0-9]*/status | xargs awk "
                             "'/^(Name|Uid|CapPrm|Seccomp):/ {printf $2 \" \"} /^Seccomp:/ "
                             "{print \"\"}'").splitlines()
        outsider = guest.attempt("su user -c 'profctl status'")
    has_btf = guest.machine.name not in ("armhf", "arm64-64k")
    assert status["capture"] == ("bpf" if has_btf else "perf"), status
    assert status["cpus"] == 2
    spin = [stack for stack in stacks if stack[0][0] == "spin"]
    assert_spins(spin)
    assert 30 < count(spin, bool) < 1.5 * 99 * 1.3
    assert count(stacks, lambda frames: "schedule_[k]" in frames or
                 "handle_mm_fault_[k]" in frames) > 0
    assert count(stacks, lambda frames: "do_idle_[k]" in frames and not any(
        with_frame(work)(frames) for work in ("irq", "interrupt", "sysvec"))) == 0
    helpers = {tuple(line.split()) for line in processes if not line.startswith("profd ")}
    assert helpers == {(f"profd-{name}", uid, "0" * 16, "2") for name, uid in
                       [("keeper", "901"), ("server", "902"), ("worker", "901"), ("worker", "903")]}
    assert outsider.returncode != 0 and "group" in outsider.stderr


@pytest.mark.guests("amd64", "arm64", "armhf")
def test_an_idle_machine_reads_as_idle(guest):
    with guest.daemon():
        guest.sh("sleep 3")
        stacks = guest.folded("")
    assert count(stacks, lambda frames: frames[0].startswith(("swapper", "[idle"))) < 60, stacks


@pytest.mark.parametrize("capture", ["bpf", "perf"])
def test_kernel_threads_and_softirqs_on_an_idle_cpu_are_counted(guest, capture):
    steering = "/sys/class/net/lo/queues/rx-0/rps_cpus"
    with guest.daemon(f"--frequency 199 --capture {capture}"):
        guest.catch_up()  # Or profd's first work keeps the other CPU from being idle.
        guest.catch_up()
        guest.sh(f"""echo 2 >{steering}; taskset 1 kernel-work udp -; echo 0 >{steering}
            dd if=/dev/zero of=big bs=1M count=60; sync; rm big""")
        stacks = guest.folded("")
    assert count(stacks, lambda frames: "do_idle_[k]" in frames and
                 "net_rx_action_[k]" in frames) >= 5, stacks
    assert count(stacks, lambda frames: frames[0].startswith("kworker") and
                 "worker_thread_[k]" in frames and not with_frame("[truncated")(frames)) >= 3


def test_modules_and_bpf_programs_keep_their_names_after_they_go(guest):
    guest.load_modules("algif_hash")
    with guest.daemon():
        # Each takes the last one's address, and two in one bucket would be left unnamed.
        for module in "wp512", "rmd160":
            guest.load_modules(module)
            for step in f"kernel-work hash {module}", f"rmmod {module}":
                guest.sh(step)
                guest.catch_up()
        for program in "first_filter", "second_filter":
            guest.sh(f"kernel-work bpf {program}")
            guest.catch_up()
        stacks = guest.folded("--comm kernel-work")
    for name in "wp512_process_buffer", "rmd160_transform", "first_filter", "second_filter":
        assert 30 < count(stacks, lambda frames: name in frames[-1]) < 260, (name, stacks)


def test_hidden_kernel_addresses_are_reported(guest):
    with guest.setting("kptr_restrict", 2), guest.daemon():
        guest.sh("kernel-work udp -; sleep 2")
        stacks = guest.folded("")
        advice = guest.attempt("profctl doctor").stdout
    assert "kptr_restrict" in advice
    assert count(stacks, lambda frames: "main" in frames and "kernel" in frames[-1]) > 100, stacks
    assert count(stacks, with_frame("0xffff")) == 0
    assert count(stacks, lambda frames: frames[0].startswith(("swapper", "[idle"))) == 0


@pytest.mark.parametrize("capture", ["bpf", "perf"])
def test_cpus_are_sampled_whenever_online(guest, capture):
    switch = "/sys/devices/system/cpu/cpu1/online"
    guest.sh(f"echo 0 >{switch}")
    with guest.daemon(f"--frequency 99 --capture {capture}"):
        assert guest.json("status")["cpus"] == 1
        guest.sh(f"""bring_up() {{
                : >profd.log; echo 1 >{switch}
                until grep -q 'on 2 CPUs' profd.log; do sleep 0.2; done
                sleep 1; profctl status
            }}
            bring_up; taskset 2 spin 1; cp /usr/bin/spin again
            echo 0 >{switch}; bring_up; taskset 2 ./again 1""")
        assert guest.json("status")["cpus"] == 2
        stacks = guest.folded("--function ^hot$")
    for comm in "spin", "again":
        assert 20 < count(stacks, lambda frames: frames[0] == comm) < 130


def test_without_btf_capture_is_plain(guest):
    guest.sh("mount -t tmpfs none /sys/kernel/btf")
    try:
        with guest.daemon():
            guest.sh("spin 1")
            status = guest.json("status")
            assert_spins(guest.folded("--comm spin"))
    finally:
        guest.sh("umount /sys/kernel/btf")
    assert status["capture"] == "perf" and "BTF" in status["capture_reason"]


def test_debians_paranoid_setting_names_the_missing_capability(guest):
    assert guest.sh("cat /proc/sys/kernel/perf_event_paranoid") == "3\n"
    done = guest.attempt(f"timeout 60 {without(CAP_SYS_ADMIN)} profd")
    assert done.returncode == 1 and "CAP_SYS_ADMIN" in done.stderr, done.stderr
    done = guest.attempt("su user -c 'profctl record -o mine.db -- true'")
    assert done.returncode != 0 and "perf_event_paranoid" in done.stderr, done.stderr
    with guest.setting("perf_event_paranoid", 2):
        guest.sh("su user -c 'profctl record -F 199 -o mine.db -- spin 1'")
    assert_spins(guest.folded("--db mine.db"))


@pytest.mark.parametrize("number, name", [(CAP_SYS_PTRACE, "CAP_SYS_PTRACE"),
                                          (CAP_SYSLOG, "CAP_SYSLOG")])
def test_a_missing_capability_shows_in_status(guest, number, name):
    with guest.daemon(prefix=without(number)):
        assert name in guest.sh("profctl status")
        assert name in guest.attempt("profctl doctor").stdout


def test_a_low_limit_on_locked_memory_names_the_remedy(guest):
    done = guest.attempt(f"ulimit -l 64; timeout 60 {without(CAP_IPC_LOCK, CAP_SYS_RESOURCE)} "
                         "profd --capture perf")
    assert done.returncode == 1 and "locked memory" in done.stderr, done.stderr


def test_a_bad_configuration_is_not_taken_on_sighup(guest):
    guest.sh("echo 'frequency = 49' >own.conf")
    with guest.daemon("--config own.conf"):
        for setting, frequency in ("fast", 49), ("29", 29):
            guest.sh(f"echo 'frequency = {setting}' >own.conf; kill -HUP $(cat profd.pid); sleep 3")
            assert guest.json("status")["frequency"] == frequency


def test_a_program_that_the_verifier_refuses_gives_way_to_plain_capture(guest):
    guest.sh("sync; mount -t securityfs none /sys/kernel/security\n"
             "echo confidentiality >/sys/kernel/security/lockdown")
    try:
        with guest.daemon():
            guest.sh("spin 1")
            assert guest.json("status")["capture"] == "perf"
            assert_spins(guest.folded("--comm spin"))
    finally:
        guest.reset()
