"""What the tests of the language runtimes share."""
import json
import signal
from contextlib import contextmanager

from harness import profctl


def in_order(*names):
    """A test of whether a stack has these frames, outermost first, with any others between."""
    def test(frames):
        rest = iter(frames)
        return all(name in rest for name in names)
    return test


def is_whole(frames):
    return not any(frame.startswith("[truncated") for frame in frames[:2])


def count(stacks, wanted):
    return sum(samples for frames, samples in stacks if wanted(frames))


def passing_through(stacks, name):
    return [stack for stack in stacks if name in stack[0]]


def ask(db, *question):
    return json.loads(profctl("--db", db, *question, "--format", "json").stdout)


def hottest_line(db, function):
    rows = ask(db, "top", "--by", "line", "--function", f"^{function}$")["rows"]
    row = max(rows, key=lambda row: row["total"])
    return row["file"], row["line"]


def marked_line(source):
    lines = source.read_text().splitlines()
    return str(source), next(n for n, line in enumerate(lines, 1) if "The hot line." in line)


def advice(db):
    return json.dumps(ask(db, "doctor"))


@contextmanager
def stopped(daemon):
    """Samples go on being taken, but are read late."""
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)
