"""profctl annotate, and the terminal browser under tmux."""
import os
import re
import shlex
import shutil
import subprocess

import pytest
from pytest import approx

from harness import BUILD, WORKLOADS, profctl, wait_for
from recordings import answer, refusal


@pytest.fixture(scope="module")
def db(shares, tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("sampling needs root")
    path = tmp_path_factory.mktemp("report") / "shares.db"
    profctl("record", "-F", 5000, "-e", "cpu-clock,page-faults", "-o", path, shares, 0.28)
    return path


def percent_of(listing, words):
    return float(re.search(rf"^ *([\d.]+)%.*{re.escape(words)}", listing, re.M)[1])


def test_annotate_puts_shares_before_the_source(db):
    listing = profctl("--db", db, "annotate", "five").stdout
    assert percent_of(listing, "the heavy line") == approx(80, abs=4)
    assert percent_of(listing, "the light line") == approx(20, abs=4)
    assert re.search(r"^ +\d+  KEEP void five", listing, re.M)
    callers = profctl("--db", db, "annotate", "main").stdout
    assert percent_of(callers, "five(unit);") == approx(500 / 14, abs=3)


def test_the_query_has_lines_but_no_source(db):
    reply = answer(db, "annotate", "^f(our|ive)$")
    assert list(dict.fromkeys(row["function"] for row in reply["rows"])) == ["five", "four"]
    assert sum(row["percent"] for row in reply["rows"]) == approx(200)
    assert "heavy line" not in str(reply)
    assert "no function that ran matches 'f['" in profctl("--db", db, "annotate", "f[").stdout


def test_a_moved_tree(root, tmp_path):
    old, new, db = tmp_path / "old", tmp_path / "new", tmp_path / "moved.db"
    (old / "src").mkdir(parents=True)
    shutil.copy(WORKLOADS / "spin.h", old / "src")
    text = (WORKLOADS / "record_shares.c").read_text().replace("heavy line", "heavy\t\x1b[2Jline")
    (old / "src" / "a.c").write_text("\ufeff" + text, newline="\r\n")
    subprocess.run(["gcc", "-O2", "-g", "-o", "../a", "src/a.c"], cwd=old, check=True)
    profctl("record", "-o", db, tmp_path / "a")
    old.rename(new)
    assert "give --source-dir" in profctl("--db", db, "annotate", "five").stdout
    listing = profctl("--db", db, "annotate", "five", "--source-dir", new).stdout
    assert percent_of(listing, " ?[2Jline */\n") > 60 and "modified" not in listing
    os.utime(new / "src" / "a.c", (2**31 - 1,) * 2)
    assert "modified since" in profctl("--db", db, "annotate", "five", "--source-dir", new).stdout


class Terminal:
    def __init__(self, directory):
        self.base = ["tmux", "-u", "-f", "/dev/null", "-S", str(directory / "tmux")]

    def tmux(self, *args):
        return subprocess.check_output([*self.base, *args], text=True, timeout=60)

    def start(self, *args):
        command = shlex.join(map(str, [BUILD / "profctl", *args]))
        self.tmux("new-session", "-d", "-x", "120", "-y", "30",
                  f"trap : INT; LC_ALL=C.UTF-8 {command}; echo status $?; read x")

    def press(self, *keys, expect):
        """Gives the screen once the pattern is on it."""
        if keys:
            self.tmux("send-keys", *keys)
        return wait_for(lambda: re.search(rf"\A(?=[\s\S]*?{expect})[\s\S]*",
                                          self.tmux("capture-pane", "-p"), re.M), expect, 15)[0]


@pytest.fixture
def terminal(tmp_path_factory):
    terminal = Terminal(tmp_path_factory.mktemp("tmux"))
    yield terminal
    terminal.tmux("kill-server")


def test_report_goes_from_event_to_line(db, terminal):
    terminal.start("report", db)
    terminal.press(expect=r"^Events[\s\S]*cpu-clock\n.*page-faults")
    terminal.press("c", expect="Choose a function first")
    terminal.press("Enter", expect=r"^Processes: cpu-clock[\s\S]*100.0%.*shares")
    terminal.press("Enter", expect=r"^Threads: cpu-clock > \d+ shares")
    terminal.press("Enter", expect=r"^Images:[\s\S]*/shares$")
    screen = terminal.press("Enter", expect=r"^Functions:.*> shares$[\s\S]*two")
    assert re.findall(r"s  (\w+)$", screen, re.M)[:4] == ["five", "four", "three", "two"]
    screen = terminal.press("Enter", expect=r"^Source:.*> five$[\s\S]*heavy line")
    assert percent_of(screen, "the heavy line") == approx(80, abs=4)

    terminal.press("Left", "/", "THR", "Enter", "c", expect=r"^Callers:.*three$[\s\S]*- main")
    assert "_start" not in terminal.press("Down", "Enter", expect=r"\+ main\n\n")
    terminal.press("e", expect=r"^Callees:.*main$[\s\S]*five[\s\S]*two")
    terminal.press("/", "nothing", expect=r"^/nothing  \(not found\)")
    terminal.tmux("resize-window", "-x", "12", "-y", "3")
    terminal.tmux("resize-window", "-x", "120", "-y", "30")
    terminal.press("Enter", *["Left"] * 9, "Down", "f", expect="^Functions: page-faults")
    terminal.press("q", expect="status 0")


def test_report_and_annotate_ask_a_daemon(start_daemon, cgroup, shares, terminal):
    daemon = start_daemon(frequency=999)
    cgroup.run(shares)
    terminal.start("--socket", daemon.socket, "report")
    terminal.press(expect=r"^Processes[\s\S]*shares")
    terminal.press("Enter", "f", "s", expect=r"^Source[\s\S]*heavy line")
    terminal.press("C-c", expect="status 0")
    assert "heavy line" in daemon.ctl("annotate", "five").stdout


def test_record_shows_progress_until_ctrl_c(cgroup, shares, terminal, tmp_path):
    child = cgroup.start(shares, 600)
    terminal.start("record", "--pid", child.pid, "--duration", "1m", "-o", tmp_path / "out.svg")
    terminal.press(expect=r"^\[[#-]+\] (?!0\.[0-2])[\d.]+ s  Ctrl-C stops")
    assert "Ctrl-C stops" not in terminal.press("C-c", expect=r"0 lost[\s\S]*status 0")
    assert "<title>two" in (tmp_path / "out.svg").read_text()


def test_report_needs_a_terminal(db):
    assert "needs a terminal" in refusal("report", db, stdin=subprocess.DEVNULL)
