"""The stacks of a stopped program, as profd and as eu-stack find them."""
import os
import re
import signal
import subprocess
from pathlib import Path

from harness import parse_folded, profctl, wait_for


def is_stopped(pid):
    return all(
        path.read_text().rsplit(") ", 1)[1][0] == "T"
        for path in Path(f"/proc/{pid}/task").glob("*/stat")
    )


def plain(name):
    """The same for a function's aliases and clones, and for either way of writing C++."""
    if not name or re.search(r"\+0x[0-9a-f]+$|@plt$", name):
        return ""
    name = re.sub(r"\(anonymous namespace\)|\[[^]]*\]|operator\W+", "", name)
    while (simpler := re.sub(r"<[^<>]*>|\([^()]*\)|\{[^{}]*\}", "", name)) != name:
        name = simpler
    name = re.sub(r"(@|\.(isra|part|cold|constprop|lto_priv)\b| const\b).*", "", name)
    return re.sub(r"^(_+GI)?_*(libc_)?|(_impl|64)$", "", re.split(r"::| ", name.strip())[-1])


def both_views(pid):
    """Of the main thread, outermost first."""
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: is_stopped(pid), "the program to stop")
        ours = parse_folded(
            profctl(
                "record", "-p", pid, "-e", "off-cpu", "--duration", "20ms", "--format", "folded"
            ).stdout
        )
        theirs = subprocess.run(
            ["eu-stack", "-1", "-i", "-n", "0", "-p", str(pid)],
            text=True,
            capture_output=True,
            env={**os.environ, "DEBUGINFOD_URLS": ""},
        ).stdout
    finally:
        os.kill(pid, signal.SIGCONT)
    ((frames, _),) = ours
    return (
        [plain(frame) for frame in frames[1:] if not frame.endswith("_[k]")],
        [plain(name) for name in re.findall(r"^#\d+ +0x\w+ ?(.*)$", theirs, re.M)][::-1],
    )
