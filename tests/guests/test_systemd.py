"""The shipped unit, with systemd as PID 1. The tests share one service and run in order."""
import re
import shutil

import pytest

from harness import SOURCE, wait_for
from machines import PACKAGE, run
from stacks import assert_spins, count

pytestmark = pytest.mark.guests("systemd")
SAMPLERS_CAPABILITIES = sum(1 << number for number in [2, 5, 6, 7, 8, 14, 19, 21, 34, 38, 39])


def show(guest, name):
    return guest.sh(f"systemctl show --value -p {name} profd").strip()


def samples_of(guest, comm):
    return count(guest.folded(f"--since 1h --comm {comm}"), bool)


@pytest.fixture(autouse=True)
def journal(guest):
    yield
    print(guest.attempt("journalctl -b -u profd -n 20").stdout)


def test_the_package_is_clean_under_lintian():
    assert run("lintian", "--allow-root", "--fail-on=error,warning",
               *PACKAGE.glob("profd_*.deb")) == ""


def test_installing_the_package_starts_the_service(guest):
    shutil.copy(*PACKAGE.glob("profd_*.deb"), guest.share / "profd.deb")
    guest.sh("dpkg -i /share/profd.deb")
    assert show(guest, "ActiveState") == "active"
    assert "BPF capture" in show(guest, "StatusText")
    assert "missing_capabilities" not in guest.json("status")
    assert guest.sh("journalctl -q -u profd -p warning") == ""


def test_work_is_attributed_to_units_and_named_wherever_its_binary_is(guest):
    guest.sh("""profctl set frequency=99
        useradd -m ada; chmod 700 /home/ada; install -o ada /usr/bin/spin /home/ada/at-home
        systemd-run -q --wait --unit home-job --uid ada /home/ada/at-home 2
        systemd-run -q --wait --unit tmp-job -p PrivateTmp=yes \
            sh -c 'cp /usr/bin/spin /tmp/in-private && exec /tmp/in-private 2'""")
    assert_spins(guest.folded("--unit home-job.service --user ada --comm at-home"))
    assert_spins(guest.folded("--unit tmp-job.service --comm in-private"))
    assert count(guest.folded(""), lambda frames: "do_syscall_64_[k]" in frames) > 0


def test_each_process_holds_only_what_it_needs(guest):
    found = set()
    for pid in guest.sh("cat /sys/fs/cgroup/system.slice/profd.service/cgroup.procs").split():
        text = guest.sh(f"cat /proc/{pid}/status; echo User: $(ps -o user:20= {pid})")
        status = dict(re.findall(r"^(\w+):\s*(.*)", text, re.MULTILINE))
        found.add((status["Name"], status["User"], int(status["CapPrm"], 16)))
        assert status["NoNewPrivs"] == "1" and status["Seccomp"] == "2"
    assert found == {("profd", "root", SAMPLERS_CAPABILITIES), ("profd-keeper", "profd-keeper", 0),
                     ("profd-server", "profd-server", 0), ("profd-worker", "profd-worker", 0),
                     ("profd-worker", "profd-keeper", 0)}


def test_only_the_group_may_ask(guest):
    for command in "profctl top", "ls /var/lib/profd":
        assert guest.attempt(f"runuser -u ada -- {command}").returncode != 0
    assert "hot" in guest.sh("usermod -aG profd ada; runuser -u ada -- profctl top")


def test_snapshots_backups_and_sql_work_under_the_unit(guest):
    guest.sh("""spin 60 &
        runuser -u ada -- profctl snapshot $! --duration 2s -F 199 -o snapshot.db; kill $!""")
    assert_spins(guest.folded("--db snapshot.db"))
    guest.sh("profctl backup copy.db; profctl sql 'select count(*) from samples'")
    assert_spins(guest.folded("--db copy.db --comm at-home"))


def test_reload_reports_a_bad_file_and_keeps_the_old_settings(guest):
    guest.sh("echo 'frequency = 97' >>/etc/profd.conf; systemctl reload profd")
    assert guest.attempt("echo 'frequency = no' >>/etc/profd.conf\n"
                         "systemctl reload profd").returncode != 0
    guest.sh("sed -i '$d' /etc/profd.conf")
    assert guest.json("status")["frequency"] == 97


def test_the_watchdog_restarts_a_stuck_sampler(guest):
    stuck = show(guest, "MainPID")
    guest.sh(f"""kill -STOP {stuck}; while [ -d /proc/{stuck} ]; do sleep 1; done
        until systemctl -q is-active profd; do sleep 1; done""")
    wait_for(lambda: show(guest, "MainPID") not in ("0", stuck), "the restart")
    assert "signal SIGKILL" in guest.sh("journalctl -u profd")
    assert samples_of(guest, "at-home") > 40


def test_history_survives_a_reboot(guest):
    guest.attempt("cp /usr/bin/spin before-reboot; ./before-reboot 2")
    guest.reboot()
    assert show(guest, "ActiveState") == "active"
    assert_spins(guest.folded("--since 1h --comm before-reboot"))
    assert samples_of(guest, "before-reboot") > 40


def test_history_survives_a_power_cut(guest):
    guest.sh("cp /usr/bin/spin before-cut; ./before-cut 2; profctl top; sync; spin 600 & sleep 12")
    guest.reset()
    assert show(guest, "ActiveState") == "active"
    assert samples_of(guest, "before-cut") > 40 and samples_of(guest, "at-home") > 40
    assert guest.sh("sqlite3 -readonly /var/lib/profd/profd.db 'pragma integrity_check'") == "ok\n"


def test_the_exposure_stays_low(guest, capsys):
    guest.sh("systemd-analyze verify --man=no profd.service")
    line = guest.sh("systemd-analyze security profd | tail -1")
    with capsys.disabled():
        print("\n" + line)
    assert float(re.search(r"\d+\.\d", line)[0]) < 5


def test_removing_keeps_the_history_and_purging_does_not(guest):
    guest.sh("dpkg -r profd; test -s /var/lib/profd/profd.db")
    assert show(guest, "ActiveState") == "inactive"
    guest.sh("dpkg -i /share/profd.deb")
    assert samples_of(guest, "at-home") > 40
    guest.sh("dpkg -P profd; test ! -e /var/lib/profd; test ! -e /etc/profd.conf")


@pytest.mark.parametrize("with_systemd", [True, False])
def test_bootstrap_starts_what_make_installed(guest, with_systemd):
    if not with_systemd:
        guest.sh("systemctl disable --now profd; rm -r /var/lib/profd; sync")
        guest.reset(with_systemd=False)
    guest.unpack(PACKAGE / "local")
    shutil.copy(SOURCE / "bootstrap", guest.share)
    for _ in "first", "again":
        output = guest.sh("spin 600 & /share/bootstrap start; kill $!")
        assert re.search(r"spin +hot\b", output), output
        assert ("systemctl disable" in output) == with_systemd
    assert guest.sh("ps -o user:20= -C profd-keeper") == "profd-keeper\n"
