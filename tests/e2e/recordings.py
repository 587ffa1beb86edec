"""What the tests of record, stat, annotate and report share."""
import json
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import BUILD, compile_workload, profctl


def answer(db, *args):
    return json.loads(profctl("--db", db, *args, "--format", "json").stdout)


def column(db, key, *args):
    """{name: that column} of top."""
    return {row["name"]: row[key] for row in answer(db, "top", *args)["rows"]}


def refusal(*args, **options):
    done = profctl(*args, check=False, **options)
    assert done.returncode != 0 and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def need_event(name):
    """Skips the test unless `profctl events` has the event here."""
    rows = json.loads(profctl("events", name, "--format", "json").stdout)["rows"]
    if not (rows and rows[0]["available"]):
        pytest.skip(f"{name}: {rows[0]['why'] if rows else 'this kernel does not have it'}")


def start_profctl(*args, **options):
    """Returns once it has said what it records."""
    process = subprocess.Popen([BUILD / "profctl", *map(str, args)], stdout=subprocess.PIPE,
                               stderr=subprocess.PIPE, text=True, **options)
    line = process.stderr.readline()
    assert line.startswith("Recording"), line
    return process


@pytest.fixture(scope="session")
def shares(tmp_path_factory):
    return compile_workload("record_shares.c", tmp_path_factory.mktemp("bin") / "shares", "-g")


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return compile_workload("record_events.cpp", tmp_path_factory.mktemp("bin") / "shop")


class Visitor:
    """The user nobody, with a directory that holds copies of the programs."""

    def __init__(self, directory, *programs):
        self.account = pwd.getpwnam("nobody")
        self.directory = Path(directory)
        for name in "profctl", "profd", "profd-keeper", "profd-worker":
            shutil.copy(BUILD / name, directory)
        for program in programs:
            shutil.copy(program, directory)
        os.chown(directory, self.account.pw_uid, self.account.pw_gid)

    def profctl(self, *args):
        return subprocess.run(["./profctl", *map(str, args)], cwd=self.directory, text=True,
                              user=self.account.pw_uid, group=self.account.pw_gid, extra_groups=[],
                              capture_output=True, timeout=120, env={"PATH": "/usr/bin:/bin"})


@pytest.fixture
def visitor(root, shares):
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("kernel.perf_event_paranoid allows nothing without root")
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        yield Visitor(directory, shares)
