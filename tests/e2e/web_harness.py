"""An HTTP client and the servers to call, for the web tests and benchmark."""
import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import time
import urllib.parse
from collections import namedtuple
from pathlib import Path

import pytest

from harness import BUILD, Cgroup, Daemon, cgroup2_root, compile_workload, profctl, wait_for


class Reply(namedtuple("Reply", "status headers body")):
    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    """Calls a server at a URL, or on a Unix socket."""

    def __init__(self, where, token=None, tls=None):
        self.where, self.token, self.tls = str(where), token, tls

    def connect(self):
        address = urllib.parse.urlsplit(self.where).netloc
        if self.tls:
            return http.client.HTTPSConnection(address, timeout=90, context=self.tls)
        connection = http.client.HTTPConnection(address or "localhost", timeout=90)
        if not address:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self.where)
        return connection

    def send(self, method, path, headers=None, body=None, **parameters):
        """Returns the connection, with its reply still to be read."""
        query = urllib.parse.urlencode(
            {name.replace("_", "-"): value for name, value in parameters.items()}, doseq=True)
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection = self.connect()
        connection.request(method, (path if path.startswith("/") else f"/api/v1/{path}")
                           + (query and "?" + query), body, {**bearer, **(headers or {})})
        return connection

    def get(self, path, **options):
        return receive(self.send("GET", path, **options))

    def post(self, path, **options):
        return receive(self.send("POST", path, **options))


def receive(connection):
    with contextlib.closing(connection):
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())


def log_in(link):
    """A client with the session that the link gives."""
    url, code = link.split("/?login=")
    page = Client(url).get("/", login=code)
    assert page.status == 200
    return Client(url, re.search(r'"session":"([^"]+)"', page.text)[1])


@contextlib.contextmanager
def serve_file(db):
    """Yields the login link, and profctl's process."""
    with subprocess.Popen([BUILD / "profctl", "web", "--db", db], text=True,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as process:
        try:
            link = process.stdout.readline().strip()
            assert link, process.stderr.read()
            yield link, process
        finally:
            process.terminate()
        log = process.stderr.read()
        assert process.wait() == 0 and "Sanitizer" not in log and "runtime error" not in log, log


def import_stacks(db, start, seconds, stacks):
    """Adds {folded stack: CPUs used} to a database, at 1,000 samples a second."""
    lines = "".join(f"{stack} {round(cpus * seconds * 1000)}\n" for stack, cpus in stacks.items())
    folded = db.with_suffix(".folded")
    folded.write_text(lines)
    profctl("--db", db, "import", "--at", f"@{start}", "--duration", f"{seconds}s", "-F", 1000,
            folded)


def server_pid(daemon):
    def find():
        for pid in daemon.pids():
            with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline") as arguments:
                if arguments.read().startswith("profd-server"):
                    return pid
    return wait_for(find, "the server")


def await_snapshot_samples(daemon, busy_pid):
    """On a loaded machine a snapshot may take seconds to start, and until then it has nothing."""
    def is_sampling(pid):
        with contextlib.suppress(OSError):
            # Its event loop, which takes signals, begins when sampling has.
            return b"--record" in Path(f"/proc/{pid}/cmdline").read_bytes() and any(
                "signalfd" in os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())

    def cpu_seconds():
        return time.clock_gettime(~busy_pid << 3 | 2)
    wait_for(lambda: any(map(is_sampling, daemon.pids())), "the snapshot to start")
    before = cpu_seconds()
    wait_for(lambda: cpu_seconds() > before + 0.3, "the snapshot's samples")


def process_status(pid, key):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(rf"^{key}:\s*(\d+)", status.read(), re.M)[1])


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A daemon with HTTP clients (`tcp`, `local`) and a program that it samples (`spin`)."""
    if os.geteuid() != 0 or not cgroup2_root():
        pytest.skip("sampling needs root and cgroup v2")
    directory = tmp_path_factory.mktemp("http")
    spin = compile_workload("spin.c", directory / "spin", "-g")
    with Cgroup() as group, Cgroup("spin.service", group) as unit, \
            Daemon(directory, group, frequency=199) as daemon:
        daemon.spin = unit.start(spin, 600)
        daemon.tcp, daemon.local = Client(daemon.url, daemon.token), Client(daemon.socket)
        wait_for(lambda: "hot" in daemon.tcp.get("top").text, "samples")
        yield daemon
