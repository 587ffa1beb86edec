"""Made-up profiles in databases, for tests of queries that need no sampling."""
import json
import subprocess

from harness import BUILD, profctl

SERVER = """\
postgres;main;serve;query;parse 1200
postgres;main;serve;query;plan 600
postgres;main;serve;read;do_syscall_64_[k] 200
python3;[truncated: stack too large];walk;walk;libz.so.1+0x1a20 100
python3;main;std::vector<int>::push_back;malloc 900
"""


class Database:
    def __init__(self, directory, name="test.db"):
        self.path = directory / name

    def load(self, text, at="2027-01-03 14:00 UTC", duration="60s", rate=100):
        data = text if isinstance(text, bytes) else text.encode()
        self.ctl("import", "--at", at, "--duration", duration, "-F", rate, "-", input=data,
                 text=False)
        return self

    def ctl(self, *args, **options):
        return profctl("--db", self.path, *args, **options)

    def out(self, *args, **options):
        return self.ctl(*args, **options).stdout

    def json(self, *args):
        return json.loads(self.out(*args, "--format", "json"))

    def rows(self, *args):
        return {row["name"]: row for row in self.json(*args)["rows"]}


def make_uneven_history(db, start):
    """A minute of one CPU in `serve`, with a burst for 3 s of two more in `spike` at second 24,
    and slowed sampling from second 40 to 50."""
    chunks = [(0, 10, "usual", 20), (10, 10, "usual", 20), (20, 4, "usual", 20),
              (24, 3, "burst", 200), (27, 3, "usual", 20), (30, 10, "usual", 20),
              (40, 10, "slowed", 5), (50, 10, "usual", 20)]
    lines = [f"{start + at} {seconds} {kind} {rate} {2 * (kind == 'slowed')} serve={seconds * rate}"
             + (f" spike={2 * seconds * rate}" if kind == "burst" else "") + "\n"
             for at, seconds, kind, rate in chunks]
    subprocess.run([BUILD / "make-history", db], input="".join(lines), text=True, check=True)


def refusal(done):
    """The one line of a command that failed."""
    assert done.returncode not in (0, 3) and not done.stdout, done
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr
