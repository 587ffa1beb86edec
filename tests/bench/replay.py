"""The stream of a 256-CPU host that runs mixed-load on every pair of CPUs, through the real daemon.

The load is taped here, at the rate of the whole host's samples. Copies of the tape then fill false
rings: see replay/player.h. All but the rings' origin is profd as it is installed.
"""
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import BUILD, WORKLOADS, Cgroup, Daemon
from measure import MIB, count_bpf_time, cpu_seconds, print_table, private_bytes, whole_share

N_CPUS = 256
WARM_UP, MEASURED = 17, 10 if "--quick" in sys.argv else 30


class Variant(Daemon):
    def __init__(self, program, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.program = program

    def command(self):
        return [BUILD / self.program, *super().command()[1:]]


def make_tape(directory, cgroup):
    """Gives the BPF program's time for a sample."""
    # Taping takes about an eighth of the CPUs from the load.
    rate = 19 * N_CPUS // os.cpu_count() * 8 // 7
    with Variant("profd-taping", directory, cgroup, frequency=rate) as daemon:
        cgroup.run(WORKLOADS / "mixed-load", WARM_UP + MEASURED + 3)
        counters = daemon.json("status")["counters"]
        assert not counters["lost_records"], "the tape lacks records"
        return cpu_seconds(daemon)["BPF"] / counters["samples"]


def replay(directory, cgroup, bpf_seconds):
    daemon = Variant("profd-replaying", directory, cgroup, frequency=19)
    try:
        played = daemon.start(stdout=subprocess.PIPE).process.stdout
        started = json.loads(played.readline())["started"]
        time.sleep(WARM_UP)
        pids, first, before = daemon.pids(), daemon.json("status")["counters"], cpu_seconds(daemon)
        since, memory = time.time(), {}
        while time.time() < since + MEASURED:
            memory = max(memory, private_bytes(pids), key=lambda held: sum(held.values()))
            time.sleep(0.2)
        cpu = {part: used - before.get(part, 0) for part, used in cpu_seconds(daemon).items()}
        wall, last = time.time() - since, daemon.json("status")["counters"]
        report = json.loads(played.readline())
        length = time.time() - started
        whole = whole_share(daemon.folded())
        unwound = daemon.json("status")["counters"]
    finally:
        daemon.stop()
    n_samples = last["samples"] - first["samples"]
    cpu["BPF"], memory["rings"] = n_samples * bpf_seconds, report["ring_bytes"]
    print_table(["256 CPUs at 19 Hz", "", "target"], [
        ["samples a second", f"{n_samples / wall:,.0f}", ""],
        ["records of processes a second", f"{report['records'] / (length - 7.5):,.0f}", ""],
        ["samples lost", f"{report['samples'] - unwound['samples'] + unwound['lost']} of "
         f"{report['samples']:,}", "0"],
        ["records lost", f"{report['lost_records']} of {report['records']:,}", "0"],
        ["whole stacks", f"{whole:.1%}", "99%"],
        ["CPUs used", f"{sum(cpu.values()) / wall:.3f}", "0.25"],
        ["memory", f"{sum(memory.values()) / MIB:.0f} MiB", "128 MiB"],
        ["times that caches were shed", unwound["sheddings"], ""]])
    print_table(["part", "CPUs", "memory"], [
        [part, f"{cpu[part] / wall:.3f}" if part in cpu else "",
         f"{memory[part] / MIB:.1f} MiB" if part in memory else ""] for part in {**cpu, **memory}])


def main():
    count_bpf_time()
    subprocess.run(["make", "-s", "-C", BUILD, "profd-taping", "profd-replaying"], check=True,
                   stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, Cgroup() as cgroup:
        os.environ["PROFD_TAPE"] = f"{name}/tape"
        bpf_seconds = make_tape(Path(name) / "taping", cgroup)
        os.sync()
        replay(Path(name) / "replaying", cgroup, bpf_seconds)


if __name__ == "__main__":
    main()
