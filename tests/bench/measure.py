"""What profd costs, and what perf does on the same load."""
import ctypes
import os
import platform
import re
import signal
import struct
import subprocess
import time
from pathlib import Path

from harness import cgroup2_root

MIB = 1 << 20
FIRST_FUNCTIONS = re.compile(
    r"\b(_start|_dl_start\w*|__libc_start_main\w*|start_thread|_*clone3?)\b"
)


def count_bpf_time():
    """The kernel times BPF programs for as long as the descriptor that this gives is open."""
    number, enable_stats = {"x86_64": 321, "aarch64": 280}[platform.machine()], 32
    fd = ctypes.CDLL(None).syscall(number, enable_stats, struct.pack("I", 0), 4)
    assert fd >= 0, "cannot enable BPF statistics"
    return fd


def _fields(path):
    try:
        return dict(re.findall(r"^(\w+):\s+(\S+)", path.read_text(), re.M))
    except OSError:
        return {}


def _descriptors(pid):
    return [_fields(path) for path in Path(f"/proc/{pid}/fdinfo").iterdir()]


def _role(pid):
    words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
    return " ".join(words[:2]) if words[0] == "profd-worker" else Path(words[0]).name


def cpu_seconds(daemon):
    """By process, with the children that each has waited for, and for the BPF programs."""
    used = {
        "BPF": sum(int(fd.get("run_time_ns", 0)) for fd in _descriptors(daemon.process.pid)) / 1e9
    }
    for pid in daemon.pids():
        reaped = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[13:15]
        used[_role(pid)] = (
            used.get(_role(pid), 0)
            + time.clock_gettime(~pid << 3 | 2)
            + sum(map(int, reaped)) / os.sysconf("SC_CLK_TCK")
        )
    return used


def private_bytes(pids):
    return {_role(pid): int(_fields(Path(f"/proc/{pid}/status"))["RssAnon"]) * 1024 for pid in pids}


def memory_bytes(sampler, pids):
    """Anonymous and shared memory by process, copies of files, rings and BPF maps."""
    held = {"BPF maps and ring": sum(int(fd.get("memlock", 0)) for fd in _descriptors(sampler))}
    rings = re.findall(
        r"^(\w+)-(\w+) .*\[perf_event\]", Path(f"/proc/{sampler}/maps").read_text(), re.M
    )
    held["perf rings"] = sum(int(end, 16) - int(start, 16) for start, end in rings)
    for pid in pids:
        try:
            status = _fields(Path(f"/proc/{pid}/status"))
            copies = sum(
                fd.stat().st_blocks * 512
                for fd in Path(f"/proc/{pid}/fd").iterdir()
                if os.readlink(fd).startswith("/memfd:")
            )
            held[_role(pid)] = (int(status["RssAnon"]) + int(status["RssShmem"])) * 1024 + copies
        except (OSError, KeyError):
            continue
    return held


def _wait(process):
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


class Perf:
    """perf record on a cgroup, then perf script. `call_graph` is "fp" or "dwarf"."""

    def __init__(self, directory, cgroup, call_graph, frequency):
        self.data = Path(directory) / f"{call_graph}.data"
        self.data.unlink(missing_ok=True)
        self.process = subprocess.Popen(
            [
                "perf",
                "record",
                "-q",
                "--no-buildid",
                "--no-bpf-event",
                "-a",
                "-e",
                "cpu-clock",
                "-F",
                str(frequency),
                "-G",
                cgroup.path.relative_to(cgroup2_root()),
                "--call-graph",
                call_graph,
                "-o",
                self.data,
            ]
        )

    def stop(self):
        os.kill(self.process.pid, signal.SIGINT)
        self.cpu_seconds, self.memory = _wait(self.process)

    def script(self):
        """Inlined functions, which profd gives, are left out: they make perf far slower still."""
        script = subprocess.Popen(
            [
                "perf",
                "script",
                "--no-inline",
                "--max-stack",
                "4096",
                "-F",
                "comm,ip,sym",
                "-i",
                self.data,
            ],
            text=True,
            errors="replace",
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        samples = [text for text in script.stdout.read().split("\n\n") if text.strip()]
        cpu, memory = _wait(script)
        self.cpu_seconds += cpu
        self.memory = max(self.memory, memory)
        self.samples = len(samples)
        assert samples, "perf took no samples"
        with_user_stack = [text for text in samples if not re.search(r"\bdo_exit\b|execve", text)]
        self.whole = sum(bool(FIRST_FUNCTIONS.search(text)) for text in with_user_stack) / max(
            len(with_user_stack), 1
        )


def whole_share(stacks):
    """Of the samples that have a user stack."""
    user = [
        (frames, count)
        for frames, count in stacks
        if len(frames) > 1 and not frames[1].endswith("_[k]")
    ]
    return sum(count for frames, count in user if not frames[1].startswith("[truncated")) / max(
        sum(count for _, count in user), 1
    )


def print_table(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print()
