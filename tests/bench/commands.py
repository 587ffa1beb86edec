"""Each profctl command that is not a query of the history, on an input and on one ten times as
large. Times are the best of three, and CPU time includes the processes that the command starts."""
import argparse
import contextlib
import os
import pty
import random
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD, Cgroup, Daemon, profctl
from measure import print_table

THREADS = """import sys, threading, time
for _ in range(int(sys.argv[1])): threading.Thread(target=time.sleep, args=[3600]).start()
print(flush=True)
while True: sum(range(10000)); time.sleep(0.005)
"""


def browse(db):
    """Until the first screen is drawn."""
    ours, theirs = pty.openpty()
    with subprocess.Popen([BUILD / "profctl", "report", db], stdin=theirs, stdout=theirs,
                          env={**os.environ, "TERM": "xterm"}) as child:
        os.close(theirs)
        os.read(ours, 1)
        os.write(ours, b"q")
        with contextlib.suppress(OSError):
            while os.read(ours, 1 << 16):
                continue
    os.close(ours)
    assert child.returncode == 0


def timed(action, repeats):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def once():
        Path("new.db").unlink(missing_ok=True)
        began, before = time.perf_counter(), cpu()
        action() if callable(action) else profctl(*action, text=False)
        return time.perf_counter() - began, cpu() - before

    return [f"{1000 * min(times):,.0f} ms" for times in zip(*(once() for _ in range(repeats)))]


def write_profiles(n_stacks):
    """Stacks of 20 frames that branch off each other, in each format that import reads."""
    choose = random.Random(1)
    stacks = [[f"start_{depth}" for depth in range(20)]]
    for _ in range(n_stacks):
        kept = choose.randrange(12, 20)
        stacks.append(choose.choice(stacks)[:kept]
                      + [f"shop::Cart<int>::step_{choose.randrange(n_stacks // 4)}"
                         for _ in range(20 - kept)])
    Path("in.folded").write_text("".join(f"shop;{';'.join(stack)} 3\n" for stack in stacks))
    Path("in.perf").write_text("".join(
        f"shop 12/13 [001] {100 + number / 1000:.6f}: 1000000 cpu-clock:\n"
        + "".join(f"\t{hash(name) % 2**24:16x} {name}+0x10 (/usr/bin/shop)\n"
                  for name in reversed(stack)) + "\n" for number, stack in enumerate(stacks)))
    profctl("--db", "stacks.db", "import", "in.folded")
    profctl("--db", "stacks.db", "export", "-o", "in.pprof")


def write_program(n_functions):
    """It is recorded stripped, and with its names."""
    Path("many.c").write_text(
        "".join(f"void f{i}(void) {{ for (volatile int i = 0; i < 200000; i++); }}\n"
                for i in range(n_functions))
        + "int main(void) {\n" + "".join(f"f{i}();\n" for i in range(n_functions)) + "}\n")
    subprocess.run("gcc -g -o many many.c && strip -o bare many", shell=True, check=True)
    profctl("record", "-F", 5000, "-o", "bare.db", "./bare")
    profctl("record", "-F", 5000, "-o", "many.db", "./many")


def symbolize():
    shutil.copy("bare.db", "new.db")
    profctl("--db", "new.db", "symbolize", "--symbols", "many")


def commands(scale, cgroup, daemon):
    write_profiles(10000 * scale)
    write_program(500 * scale)
    threads = cgroup.start("/usr/bin/python3", "-c", THREADS, 100 * scale, stdout=subprocess.PIPE)
    threads.stdout.readline()
    socket, briefly = ["--socket", daemon.socket], ["--duration", "100ms"]
    short_programs = ["sh", "-c", f"for i in $(seq {20 * scale}); do /bin/true; done"]
    yield "record", "20 short programs", ["record", "-o", "new.db", *short_programs]
    yield "stat", "20 short programs", ["stat", *short_programs]
    yield "record --pid, 100 ms", "100 threads", ["record", "-p", threads.pid, *briefly,
                                                  "-o", "new.db"]
    yield "snapshot, 100 ms", "100 threads", [*socket, "snapshot", threads.pid, *briefly,
                                              "-o", "new.db"]
    yield "stat --pid, 100 ms", "100 threads", ["stat", "-p", threads.pid, *briefly]
    yield "doctor PID", "100 threads", [*socket, "doctor", threads.pid]
    yield "status", "", [*socket, "status"]
    yield "events '*'", "", ["events", "*"]
    yield "events --file", "500 functions", ["events", "--file", "many"]
    yield "symbolize", "500 functions", symbolize
    yield "annotate", "500 functions", ["--db", "many.db", "annotate", "main"]
    for name in "folded", "pprof", "perf":
        yield f"import, {name}", "10,000 stacks", ["--db", "new.db", "import", f"in.{name}"]
    for words in ["doctor"], ["status"], ["backup", "new.db"], ["annotate", "start_3"]:
        yield f"--db {words[0]}", "10,000 stacks", ["--db", "stacks.db", *words]
    yield "report", "10,000 stacks", lambda: browse("stacks.db")
    threads.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="time each command once")
    repeats = 1 if parser.parse_args().quick else 3
    rows = {}
    with (tempfile.TemporaryDirectory(dir="/var/tmp") as name, Cgroup() as cgroup,
          Daemon(Path(name) / "daemon", cgroup) as daemon):
        for scale in 1, 10:
            os.mkdir(f"{name}/{scale}")
            with contextlib.chdir(f"{name}/{scale}"):
                for title, size, action in commands(scale, cgroup, daemon):
                    rows.setdefault(title, [f"`{title}`", size]).extend(timed(action, repeats))
    print_table(["profctl", "input", "time", "CPU", "time, ten times the input", "CPU"],
                rows.values())


if __name__ == "__main__":
    main()
