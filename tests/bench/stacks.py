"""The share of whole stacks on stock programs, beside perf; and their frames beside eu-stack's."""
import glob
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import SOURCE, WORKLOADS, Cgroup, Daemon, free_port, wait_for
from measure import Perf, print_table, whole_share
from stopped import both_views

SECONDS = 1 if "--quick" in sys.argv else 3
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def part(name):
    return lambda cgroup, directory: lambda: cgroup.run(WORKLOADS / "mixed-load", SECONDS, name)


def for_a_while(cgroup, *command, **options):
    return lambda: cgroup.start("timeout", SECONDS, *command, **QUIET, **options).wait()


def make(cgroup, directory):
    (directory / "Makefile").write_text(
        f"all: $(addsuffix .x,$(wildcard {SOURCE}/*/*.c))\n%.x:\n"
        f"\t-gcc -O2 -D_GNU_SOURCE -I{SOURCE} $$(pkg-config --cflags glib-2.0) -c $* -o $$$$.o\n"
    )
    return for_a_while(cgroup, "make", "-j4", cwd=directory)


def postgres(cgroup, directory):
    programs = Path(sorted(glob.glob("/usr/lib/postgresql/*/bin"))[-1])
    shutil.chown(directory, "postgres")
    options = {"user": "postgres", "cwd": directory, **QUIET}
    subprocess.run([programs / "initdb", "--no-sync", "data"], check=True, **options)
    cgroup.start(
        "setpriv",
        "--reuid=postgres",
        programs / "postgres",
        "-D",
        "data",
        "-k",
        directory,
        "-h",
        "",
        "-F",
        cwd=directory,
        **QUIET,
    )
    pgbench = [programs / "pgbench", "-h", directory, "-U", "postgres", "postgres"]
    wait_for(lambda: subprocess.run([*pgbench, "-i"], **QUIET).returncode == 0, "PostgreSQL")
    return for_a_while(cgroup, *pgbench, "-c", 4, "-T", 60)


def nginx(cgroup, directory):
    port = free_port()
    (directory / "index.html").write_text((SOURCE / "README.md").read_text())
    (directory / "nginx.conf").write_text(
        "daemon off; pid pid; error_log log; events {} http { access_log off; gzip on; server {"
        f"listen 127.0.0.1:{port}; root {directory}; }} }}"
    )
    cgroup.start("/usr/sbin/nginx", "-p", directory, "-c", "nginx.conf", "-e", "log")
    wait_for((directory / "pid").exists, "nginx")
    return lambda: subprocess.run(
        [
            "wrk",
            "-t1",
            "-c16",
            f"-d{SECONDS}",
            "-H",
            "Accept-Encoding: gzip",
            f"http://127.0.0.1:{port}/",
        ],
        check=True,
        **QUIET,
    )


def openssl(cgroup, directory):
    return lambda: cgroup.run(
        "bash",
        "-c",
        (
            "for a in rsa2048 ecdsap256 sha256 sha512 '-evp aes-256-gcm' "
            f"'-evp chacha20'; do timeout {SECONDS / 6} openssl speed $a; done; :"
        ),
        **QUIET,
    )


def chromium(cgroup, directory):
    """Layout, painting and printing with no script, so that all of it is native code."""
    row = "<tr>" + "<td style='border-radius: 4px; border: 1px solid'>some <b>text</b></td>" * 8
    (directory / "page.html").write_text("<table>" + row * 5000)
    return for_a_while(
        cgroup,
        "chromium",
        "--headless",
        "--disable-gpu",
        "--no-sandbox",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-sync",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--user-data-dir=data",
        "--print-to-pdf=page.pdf",
        "page.html",
        cwd=directory,
    )


LOADS = {
    **{
        f"mixed-load {name}": part(name)
        for name in ("gxx", "clang", "python", "sqlite", "short", "xz")
    },
    "make -j4": make,
    "PostgreSQL under pgbench": postgres,
    "nginx under wrk": nginx,
    "openssl speed": openssl,
    "headless Chromium": chromium,
}


def measure(prepare):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, Cgroup() as cgroup:
        directory = Path(name)
        directory.chmod(0o755)
        (directory / "load").mkdir()
        run = prepare(cgroup, directory / "load")
        with (
            Daemon(directory / "bpf", cgroup, frequency=499, capture="bpf") as bpf,
            Daemon(directory / "plain", cgroup, frequency=487, capture="perf") as plain,
        ):
            perfs = [Perf(directory, cgroup, kind, 97) for kind in ("fp", "dwarf")]
            time.sleep(0.5)
            run()
            for perf in perfs:
                perf.stop()
            stacks = [bpf.folded(), plain.folded()]
        for perf in perfs:
            perf.script()
    return [
        sum(count for _, count in stacks[0]),
        *(f"{whole_share(each):.1%}" for each in stacks),
        *(f"{perf.whole:.1%}" for perf in perfs),
    ]


def compare_with_eu_stack(*command):
    with Cgroup() as cgroup:
        process = cgroup.start(*command, **QUIET)
        views = []
        while len(views) < 6 * SECONDS:
            time.sleep(0.03)
            views.append(both_views(process.pid))
    pairs = [
        pair for ours, theirs in views if len(ours) == len(theirs) for pair in zip(ours, theirs)
    ]
    differing = {pair for pair in pairs if pair[0] != pair[1]}
    if differing and os.environ.get("PROFD_DEBUG"):
        print(differing, [view for view in views if len(view[0]) != len(view[1])], file=sys.stderr)
    return [
        len(views),
        sum(len(ours) == len(theirs) for ours, theirs in views),
        len(pairs),
        sum(ours == theirs for ours, theirs in pairs),
    ]


def main():
    print_table(
        [
            "whole stacks (target: 99% with BPF)",
            "samples",
            "profd, BPF",
            "profd, plain perf",
            "perf, frame pointers",
            "perf, dwarf",
        ],
        [[name, *measure(prepare)] for name, prepare in LOADS.items()],
    )
    source = "#include <regex>\n" + "".join(
        f"bool f{n}(std::basic_regex<{kind}> r, {kind} *s) {{ return regex_match(s, r = s); }}\n"
        for n, kind in enumerate(["char", "wchar_t"])
    )
    with tempfile.NamedTemporaryFile("w", suffix=".ii") as file:
        subprocess.run(
            ["g++", "-E", "-xc++", "-"], input=source, text=True, stdout=file, check=True
        )
        cc1plus = subprocess.check_output(["g++", "-print-prog-name=cc1plus"], text=True).strip()
        programs = {
            "cc1plus": [cc1plus, "-quiet", "-fpreprocessed", "-O3", file.name, "-o", "/dev/null"],
            "xz": ["sh", "-c", "exec xz -T1 </dev/urandom"],
            "openssl": ["openssl", "speed", "rsa2048"],
        }
        print_table(
            ["stopped program", "stops", "same depth as eu-stack", "frames", "same function"],
            [[name, *compare_with_eu_stack(*command)] for name, command in programs.items()],
        )


if __name__ == "__main__":
    main()
