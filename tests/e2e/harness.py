"""Starts the product and its workloads, for tests and benchmarks.

Everything that is profiled runs in a cgroup made here, and only that cgroup is sampled.
"""
import itertools
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PROFD_BUILD", SOURCE / "build" / "release")).resolve()
WORKLOADS = SOURCE / "tests" / "workloads"
_serial = itertools.count()


def wait_for(condition, what, timeout=30):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def profctl(*args, check=True, text=True, timeout=120, **options):
    done = subprocess.run([BUILD / "profctl", *map(str, args)], capture_output=True, text=text,
                          timeout=timeout, **options)
    assert not check or done.returncode == 0, f"profctl {args}: {done.stderr}"
    return done


def parse_folded(text):
    """[(frames, count)], where frames[0] is the comm."""
    lines = (line.rsplit(" ", 1) for line in text.splitlines())
    return [(stack.split(";"), int(count)) for stack, count in lines]


def share(stacks, wanted):
    """The fraction of the samples whose frames satisfy `wanted`."""
    total = sum(count for _, count in stacks)
    assert total > 0, "there are no samples"
    return sum(count for frames, count in stacks if wanted(frames)) / total


def compile_workload(source, output, *flags, compiler=None):
    """Builds a file of tests/workloads as distributions do: optimised, with no frame pointers."""
    compiler = compiler or ("g++" if str(source).endswith(".cpp") else "gcc")
    subprocess.run([compiler, "-O2", "-fomit-frame-pointer", "-pthread", "-o", output,
                    WORKLOADS / source, *flags], check=True)
    return Path(output)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def cgroup2_root():
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, path, kind, *_ = line.split()
        if kind == "cgroup2":
            return Path(path)
    return None


class Cgroup:
    """A new cgroup; leaving it ends what was started in it."""

    def __init__(self, name=None, parent=None):
        name = name or f"profd-test-{os.getpid()}-{next(_serial)}"
        self.path = (parent.path if parent else cgroup2_root()) / name
        self.path.mkdir(parents=True)
        self.children = []

    def start(self, *command, **options):
        def enter():
            (self.path / "cgroup.procs").write_text("0")
        child = subprocess.Popen(list(map(str, command)), preexec_fn=enter, **options)
        self.children.append(child)
        return child

    def run(self, *command, **options):
        status = self.start(*command, **options).wait(timeout=3600)
        assert status == 0, f"{command} exited with {status}"

    def cpu_seconds(self):
        return int((self.path / "cpu.stat").read_text().split()[1]) / 1e6

    def __enter__(self):
        return self

    def __exit__(self, *_):
        (self.path / "cgroup.kill").write_text("1")
        for child in self.children:
            child.wait()
        wait_for(lambda: "populated 0" in (self.path / "cgroup.events").read_text(), "the cgroup")
        for directory, _, _ in os.walk(self.path, topdown=False):
            os.rmdir(directory)


class Daemon:
    """profd on one cgroup. Settings are its flags: Daemon(dir, cgroup, frequency=99)."""

    def __init__(self, directory, cgroup, **settings):
        self.directory = Path(directory)
        self.directory.mkdir(exist_ok=True)
        self.state = self.directory / "state"
        self.db = self.state / "profd.db"
        self.socket = self.directory / "sock"
        self.log = self.directory / "log"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = {"config": "/dev/null", "state_dir": self.state, "socket": self.socket,
                         "listen": f"127.0.0.1:{self.port}", "cgroup": cgroup.path, **settings}
        if BUILD.name == "sanitize":  # Its shadow memory alone is past the budget.
            self.settings.setdefault("memory_budget", "off")
        self.process = None

    def command(self):
        return [BUILD / "profd", *(f"--{key.replace('_', '-')}={value}"
                                   for key, value in self.settings.items() if value is not None)]

    def start(self, **options):
        address = f"profd-test-{os.getpid()}-{next(_serial)}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify, self.log.open("a") as log:
            notify.bind("\0" + address)
            notify.settimeout(0.05)
            self.process = subprocess.Popen(self.command(), stderr=log, **options,
                                            env={**os.environ, "NOTIFY_SOCKET": "@" + address})

            def ready():
                assert self.process.poll() is None, self.log.read_text()
                try:
                    return b"READY=1" in notify.recv(4096)
                except TimeoutError:
                    return False
            wait_for(ready, "profd")
        return self

    def stop(self, how=signal.SIGTERM):
        process, self.process = self.process, None
        if process:
            process.send_signal(how)
            status = process.wait(timeout=60)
            log = self.log.read_text()
            assert how != signal.SIGTERM or status == 0, log
            assert "Sanitizer" not in log and "runtime error" not in log, log

    def pids(self):
        """The sampler and all its helpers."""
        table = subprocess.check_output(["ps", "-eo", "pid=,ppid="], text=True).split()
        parents = dict(zip(map(int, table[::2]), map(int, table[1::2])))
        found = [self.process.pid]
        for parent in found:
            found += [pid for pid in parents if parents[pid] == parent]
        return found

    @property
    def token(self):
        return (self.state / "token").read_text().strip()

    def ctl(self, *args, **options):
        return profctl("--socket", self.socket, *args, **options)

    def json(self, *args):
        return json.loads(self.ctl(*args, "--format", "json").stdout)

    def folded(self, *args):
        return parse_folded(self.ctl("export", "--format", "folded", *args).stdout)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def record(db, *command, options=()):
    """Records a command into `db` and returns its stacks."""
    profctl("record", "-o", db, *options, "--", *command)
    return parse_folded(profctl("--db", db, "export", "--format", "folded").stdout)
