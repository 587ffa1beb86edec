"""Names: agreement with llvm-symbolizer, their cost, and a binary with 500 MB of debug info."""
import argparse
import re
import shutil
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from harness import WORKLOADS, Cgroup, Daemon, compile_workload, profctl, share
from naming import (by_build_id, disagreements, functions_of, helper_pids, name_offsets, offsets_of,
                    output_of, random_addresses, reference_calls)

ADDRESSES = 10000


def row(what, figure, target=""):
    print(f"| {what} | {figure} | {target} |", flush=True)


def seconds_of(work):
    start = time.monotonic()
    work()
    return time.monotonic() - start


def anonymous_mib(pid):
    return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cpu_ms(pid):
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e6


def agreement(directory, quick):
    libc = Path(output_of("gcc", "-print-file-name=libc.so.6").strip()).resolve()
    programs = {"libc with libc6-dbg": (libc, by_build_id(Path("/usr/lib/debug"), libc))}
    for compiler in () if quick else ("g++", "clang++"):
        program = compile_workload("names_containers.cpp", directory / compiler, "-g",
                                   "-DWITH_REGEX", compiler=compiler)
        programs[f"C++ by {compiler}"] = (program, program)
    rust = directory / "rust"
    output_of(shutil.which("rustc", path="/usr/bin") or "rustc", "-O", "-g", "-o", rust,
              WORKLOADS / "names_spin.rs")
    programs["Rust"] = (rust, rust)
    for name, (program, symbols) in programs.items():
        wrong = len(disagreements(program, ADDRESSES, symbols=symbols))
        row(f"Agreement with llvm-symbolizer: {name}", f"{100 - 100 * wrong / ADDRESSES:.2f}%",
            "99.9%")
        addresses = random_addresses(functions_of(symbols), ADDRESSES)
        offsets = offsets_of(program, addresses)
        ours = seconds_of(lambda: name_offsets(program, offsets))
        theirs = seconds_of(lambda: reference_calls(program, addresses))
        row(f"Time for those {ADDRESSES:,} addresses, with parsing the output",
            f"{ours:.2f} s; llvm-symbolizer {theirs:.2f} s")


def steady_cost(directory, quick):
    warm_up, measured = (10, 10) if quick else (40, 40)
    with Cgroup() as cgroup, Daemon(directory / "steady", cgroup) as daemon:
        cgroup.start(WORKLOADS / "mixed-load", warm_up + measured + 5)
        time.sleep(warm_up + 0.5)
        pids = helper_pids(daemon, "profd-keeper") + helper_pids(daemon, "profd-worker", "names")
        before = [cpu_ms(pid) for pid in pids]
        time.sleep(measured)
        spent = [(cpu_ms(pid) - start) * 10 / measured for pid, start in zip(pids, before)]
        row("Keeper + names worker on mixed-load at 19 Hz: CPU for a 10 s chunk",
            " + ".join(f"{ms:.1f}" for ms in spent) + " ms", "4 ms")
        row(f"Their CPU in the first {warm_up} s", " + ".join(f"{ms:.0f}" for ms in before) + " ms")
        row("Their anonymous memory",
            " + ".join(f"{anonymous_mib(pid):.1f}" for pid in pids) + " MiB", "14 MiB")


def recording(directory, quick):
    mark = directory / "ended"
    profctl("record", "-F", 10000, "-o", directory / "fast.db", "--", "sh", "-c",
            f"{WORKLOADS}/mixed-load {2 if quick else 10}; date +%s.%N >{mark}")
    row("From mixed-load's exit to a named recording, at 10,000 Hz",
        f"{time.time() - float(mark.read_text()):.2f} s", "under 1 s")


def build_huge(directory, megabytes):
    """Real code and DWARF: one C++ unit, linked over and over, whose copies all run at start-up."""
    unit = compile_workload("names_containers.cpp", directory / "unit.o", "-g", "-c", "-w",
                            "-DWITH_REGEX", "-Dmain=__attribute__((constructor)) work",
                            "-fno-gnu-unique")
    output_of("ld", "-r", "--force-group-allocation", "-o", directory / "copy.o", unit)
    output_of("objcopy", "--wildcard", "--localize-symbol=*", directory / "copy.o")
    sizes = re.findall(r"^\.debug_(?!str)\w+ +(\d+)", output_of("size", "-A", unit), re.M)
    copies = -(-megabytes * 10**6 // sum(map(int, sizes)))
    return compile_workload("spin.c", directory / "huge", "-fuse-ld=lld",
                            *[directory / "copy.o"] * copies, "-lstdc++")


def profile_huge(directory, program, label):
    peak, done = [0], threading.Event()
    with Cgroup() as cgroup, Daemon(directory / label, cgroup, frequency=99) as daemon:
        def watch():
            while not done.wait(0.02):
                peak.extend(map(anonymous_mib, helper_pids(daemon, "profd-worker", "names")))
        cgroup.start("sh", "-c", f"while {program} 0 {'aab ' * 500}; do :; done",
                     stdout=subprocess.DEVNULL)
        watcher = threading.Thread(target=watch)
        watcher.start()
        slowest = max(time.sleep(1.1) or seconds_of(daemon.folded) for _ in range(6))
        done.set()
        watcher.join()
        stacks = daemon.folded("--comm", program.name)
        named = share(stacks, lambda frames: not any(f"{program.name}+0x" in f for f in frames))
        inlined = share(stacks, lambda frames: any("::regex_match<" in f for f in frames)
                        or any("::basic_regex" in f for f in frames))
        row(f"{label}: samples lost", daemon.json("status")["counters"]["lost"], "0")
        row(f"{label}: the worker's peak anonymous memory", f"{max(peak):.0f} MiB", "256 MiB")
        row(f"{label}: the slowest query", f"{slowest:.2f} s")
        row(f"{label}: stacks named; with inlined calls", f"{named:.0%}; {inlined:.0%}")


def huge_debug_info(directory, quick):
    megabytes = 20 if quick else 500
    program = build_huge(directory, megabytes)
    profile_huge(directory, program, f"{megabytes} MB of debug info")
    output_of("objcopy", "--compress-debug-sections=zstd", program)
    profile_huge(directory, program, "The same, compressed")


def main():
    parts = [agreement, steady_cost, recording, huge_debug_info]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run")
    parser.add_argument("--only", choices=[part.__name__ for part in parts])
    options = parser.parse_args()
    print("| Names | Figure | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for part in parts:
            if options.only in (None, part.__name__):
                part(Path(directory), options.quick)


if __name__ == "__main__":
    main()
