import contextlib
import os
import signal

import pytest

from harness import Cgroup, Daemon, cgroup2_root
from recordings import shares, shop, visitor  # noqa: F401
from web_harness import busy  # noqa: F401


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and so would every program that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line(
        "markers", "alone: it would disturb other tests, so none runs beside it"
    )


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("sampling needs root")


@pytest.fixture
def cgroup(root):
    if not cgroup2_root():
        pytest.skip("no cgroup v2 hierarchy is mounted")
    with Cgroup() as group:
        yield group


@pytest.fixture
def start_daemon(cgroup, tmp_path_factory):
    """Starts profd on the `cgroup` fixture, with the settings given as keywords."""
    with contextlib.ExitStack() as daemons:
        yield lambda **settings: daemons.enter_context(
            Daemon(tmp_path_factory.mktemp("profd"), cgroup, **settings)
        )
