import re

import pytest

from guest import Guest
from machines import MACHINES


def pytest_addoption(parser):
    parser.addoption("--guest", choices=MACHINES, required=True)


def pytest_configure(config):
    config.addinivalue_line("markers", "guests(*names): the guests that the test is for")
    config.addinivalue_line("markers", "short: part of the short form")


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items
                if config.getoption("guest") in item.get_closest_marker("guests").args]


def pytest_unconfigure(config):
    results = config.pluginmanager.get_plugin("terminalreporter").stats
    failed = len(results.get("failed", []) + results.get("error", []))
    print(f"{config.getoption('guest')}: {len(results.get('passed', []))} passed, {failed} failed")


@pytest.fixture(scope="session")
def guest(request, tmp_path_factory):
    guest = Guest(MACHINES[request.config.getoption("guest")], tmp_path_factory.mktemp("guest"))
    try:
        guest.boot()
        if not guest.machine.has_systemd:
            guest.install()
        guest.compile("spin.c", "spin", "-g")
        guest.compile("kernel_work.c", "kernel-work", "-g")
        yield guest
        assert not re.search(r"Oops|BUG: (?!soft lockup)", guest.console), guest.console
    finally:
        guest.cut_power()
        guest.disk.unlink()
