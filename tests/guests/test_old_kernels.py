"""Each newer feature of the kernel taken away in turn, back to what Linux 3.10 has."""
import pytest

from harness import parse_folded, profctl
from machines import build_recorder, run
from stacks import assert_spins, count

pytestmark = pytest.mark.guests("amd64", "armhf")


@pytest.fixture(scope="module", autouse=True)
def programs(guest):
    guest.compile("old_kernel.c", "old-kernel")


@pytest.mark.parametrize("version",
                         [505, 500, 400, 315, pytest.param(310, marks=pytest.mark.short)])
def test_a_command_is_recorded(guest, version):
    stacks = guest.record("sh -c 'spin 1; true'", "-F 199 --capture perf", f"old-kernel {version}")
    assert_spins([stack for stack in stacks if stack[0][0] == "spin"])
    assert 40 < count(stacks, lambda frames: frames[0] == "spin") < 260
    assert "/usr/bin/spin" in guest.sh("profctl --db last.db top --by exe")


def test_the_daemon_runs_with_no_cgroups(guest):
    guest.sh("umount /sys/fs/cgroup")
    try:
        guest.sh("""old-kernel 310 sh -c 'profd --state-dir old --frequency 99 --listen off &
            until profctl status; do kill -0 $! || exit; sleep 1; done
            spin 1.5; profctl export --format folded --comm spin >old.folded
            kill $!; wait $!'""")
    finally:
        guest.sh("mount -t cgroup2 cgroup /sys/fs/cgroup")
    assert ";main;outer;hot" in guest.sh("cat old.folded")
    assert_spins(guest.folded("--db old/profd.db --comm spin"))


def test_frame_pointers_serve_where_stacks_cannot_be_copied(guest):
    frames = ["-marm", "-mapcs-frame"] if guest.machine.arch == "armhf" else []
    guest.compile("spin.c", "spin-framed", "-O0", "-fno-omit-frame-pointer", *frames)
    notes = guest.sh("old-kernel 309 profctl record -F 199 -o chain.db -- spin-framed 1 2>&1")
    assert "frame pointers" in notes
    stacks = guest.folded("--db chain.db")
    assert count(stacks, lambda frames: frames[-3:] == ["main", "outer", "hot"]) > 40, stacks


@pytest.mark.guests("armhf")
def test_the_round_trip_with_a_static_recorder(guest):
    """The board has Linux 3.10, and none of the libraries, not even the C library."""
    board = guest.share / "board"
    board.mkdir()
    for program in build_recorder(guest.machine):
        run("arm-linux-gnueabihf-strip", "-o", board / program.name, program)
    unstripped = guest.compile("spin.c", "static-spin", "-g", "-funwind-tables", "-static")
    run("arm-linux-gnueabihf-strip", "-o", board / "app", unstripped)
    guest.sh("""cp -r /share/board /board; cd /board; mkdir proc sys dev tmp
        for name in proc sys dev; do mount --bind /$name $name; done
        old-kernel 310 chroot . /profctl record -F 199 -o /app.db -- /app 1.5
        cp app.db /share""")
    recording = guest.share / "app.db"
    profctl("--db", recording, "symbolize", "--symbols", unstripped)
    stacks = parse_folded(profctl("--db", recording, "export", "--format", "folded").stdout)
    assert count(stacks, lambda frames: frames[-3:] == ["main", "outer", "hot"]) > 40, stacks
    assert "SPIN(seconds)" in profctl("--db", recording, "annotate", "hot").stdout
