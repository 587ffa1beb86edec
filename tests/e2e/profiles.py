"""Made-up profiles in databases, for tests of queries that need no sampling."""
import json

from harness import profctl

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


def refusal(done):
    """The one line of a command that failed."""
    assert done.returncode not in (0, 3) and not done.stdout, done
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr
