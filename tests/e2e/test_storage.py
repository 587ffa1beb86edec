"""The history under a running daemon: kills, full disks, damage, backups and imports."""
import errno
import random
import signal
import subprocess
import time

import pytest

from harness import Daemon, parse_folded, profctl, wait_for
from profiles import SERVER, Database, refusal

BUSY = ("sh", "-c", "while :; do :; done")


def stacks_in(db):
    text = profctl("--db", db, "export", "--since", "@0", "--format", "folded").stdout
    return {tuple(frames): count for frames, count in parse_folded(text)}


def shown_by(daemon):
    """Waits until the daemon shows some samples."""
    stacks = wait_for(lambda: daemon.folded("--since", "1h"), "samples")
    return {tuple(frames): count for frames, count in stacks}


def assert_kept(shown, stored):
    assert not {stack for stack, count in shown.items() if stored.get(stack, 0) < count}


def storage(daemon):
    """As of a commit that the query before it asks for."""
    daemon.ctl("ps")
    return daemon.json("status")["storage"]


def start_when_free(daemon):
    """A killed daemon's keeper holds the lock until it has finished its work."""
    def is_free():
        return profctl("--db", daemon.db, "import", "--at", "@86400", "-", input="a;b 1\n",
                       check=False).returncode == 0
    wait_for(is_free, "the old keeper")
    daemon.start()


def test_kills_lose_nothing_that_was_shown(cgroup, start_daemon):
    cgroup.start(*BUSY)
    daemon = start_daemon(frequency=99)
    moments = random.Random(4)
    for _ in range(3):
        shown = shown_by(daemon)
        time.sleep(moments.uniform(0, 0.5))
        helpers = daemon.pids()[1:]
        daemon.process.send_signal(signal.SIGSTOP)
        subprocess.run(["kill", "-KILL", *map(str, helpers)], stderr=subprocess.DEVNULL)
        daemon.stop(signal.SIGKILL)
        assert_kept(shown, stacks_in(daemon.db))
        start_when_free(daemon)
        assert_kept(shown, shown_by(daemon))
    assert "set_aside" not in storage(daemon)


def test_a_live_history_can_be_backed_up_but_not_imported_into(cgroup, start_daemon, tmp_path):
    cgroup.start(*BUSY)
    daemon = start_daemon(frequency=99)
    shown = shown_by(daemon)
    daemon.ctl("backup", tmp_path / "copy.db")
    assert_kept(shown, stacks_in(tmp_path / "copy.db"))
    assert [path.name for path in tmp_path.iterdir()] == ["copy.db"]
    done = profctl("--db", daemon.db, "import", "-", input=SERVER, check=False)
    assert "running profd" in refusal(done)


def test_a_damaged_history_is_set_aside(cgroup, start_daemon):
    cgroup.start(*BUSY)
    daemon = start_daemon(frequency=99)
    shown_by(daemon)
    daemon.stop()
    damaged = daemon.db.read_bytes()[:5000] + b"junk" * 5000
    daemon.db.write_bytes(damaged)
    assert "damaged" in refusal(profctl("--db", daemon.db, "top", check=False))
    daemon.start()
    shown_by(daemon)
    assert (daemon.state / "profd.db.damaged-1").read_bytes() == damaged
    assert "profd.db.damaged-1" in daemon.ctl("status").stdout


def test_a_shorter_retention_shrinks_the_file(cgroup, start_daemon):
    daemon = start_daemon()
    daemon.stop()
    history = Database(daemon.state, "profd.db")
    names = random.Random(1)
    history.load("".join(f"old;main;f{names.getrandbits(99):x} 1\n" for _ in range(20000)),
                 at="20d", duration="1h")
    history.load(SERVER, at="2d", duration="1h")
    before = daemon.db.stat().st_size
    daemon.settings["retention_1h"] = "10d"
    daemon.start()
    wait_for(lambda: storage(daemon) and daemon.db.stat().st_size < before / 5, "a smaller file")
    assert {frames[0] for frames, _ in daemon.folded("--since", "30d")} == {"postgres", "python3"}


@pytest.fixture
def small_disk(root, tmp_path_factory):
    path = tmp_path_factory.mktemp("disk")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", path]).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def test_a_full_disk_is_reported_and_survived(cgroup, small_disk, tmp_path):
    cgroup.start(*BUSY)
    daemon = Daemon(tmp_path, cgroup, frequency=99, state_dir=small_disk)
    with daemon:
        shown = shown_by(daemon)
        # Without the room that the log has reserved, the next commits have nowhere to go.
        subprocess.run(["fallocate", "--dig-holes", small_disk / "profd.db-wal"], check=True)
        with pytest.raises(OSError) as caught:
            (small_disk / "filler").write_bytes(bytes(4 << 20))
        assert caught.value.errno == errno.ENOSPC
        wait_for(lambda: storage(daemon)["backlog"] >= 2, "a backlog")
        assert "disk is full" in daemon.ctl("status").stdout
        assert_kept(shown, shown_by(daemon))

        (small_disk / "filler").unlink()
        wait_for(lambda: "error" not in storage(daemon), "recovery")
        status = storage(daemon)
        assert status["backlog"] == status["dropped"] == 0
        window = daemon.json("ps", "--since", "1h")["window"]
        assert window["recorded_seconds"] == pytest.approx(window["seconds"], abs=0.2)
