"""Names file offsets through the real worker, and compares the result with llvm-symbolizer's."""
import collections
import json
import os
import random
import re
import subprocess
from pathlib import Path

from harness import BUILD, WORKLOADS

NO_FILE, BAD_FILE, HIDDEN, STRIPPED, SYMBOL, DEBUG_INFO = range(1, 7)
Call = collections.namedtuple("Call", "name full linkage file line start_line")
Frame = collections.namedtuple("Frame", "naming function_offset calls")
Symbol = collections.namedtuple("Symbol", "address size name")


def output_of(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True,
                          errors="replace", **options).stdout


def helper_pids(daemon, *words):
    def command_of(pid):
        try:
            return Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        except OSError:  # The child that answered a query has ended.
            return []

    return [pid for pid in daemon.pids() if command_of(pid)[:len(words)] == list(words)]


def build_id(path):
    return re.search(r"Build ID: (\w+)", output_of("readelf", "-n", path,
                                                   stderr=subprocess.DEVNULL))[1]


def by_build_id(debug_dir, path):
    """Where a debug directory keeps the debug file of `path`."""
    identity = build_id(path)
    return debug_dir / ".build-id" / identity[:2] / f"{identity[2:]}.debug"


def keep_debug_file(path, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    output_of("objcopy", "--only-keep-debug", path, destination)
    return destination


def functions_of(path, *flags):
    rows = (line.split() for line in output_of("llvm-nm", "-S", *flags, path).splitlines())
    return [Symbol(int(row[0], 16), int(row[1], 16), row[3].split("@")[0]) for row in rows
            if len(row) == 4 and row[2] in "tTWi" and int(row[1], 16) > 0]


def function_named(path, name):
    return next(function for function in functions_of(path) if function.name == name)


def build_bare(target, output, *flags):
    """names_inline.c for any architecture, with no C library."""
    output_of("clang", f"--target={target}", "-DBARE", "-O2", "-g", "-nostdlib", "-fuse-ld=lld",
              "-funwind-tables", "-Wl,--build-id", *flags, "-o", output,
              WORKLOADS / "names_inline.c")
    return output


def offsets_of(path, addresses):
    segments = [[int(field, 16) for field in (row[1], row[2], row[4])]
                for row in map(str.split, output_of("readelf", "-lW", path).splitlines())
                if row[:1] == ["LOAD"]]
    return [next(address - start + offset for offset, start, size in segments
                 if start <= address < start + size) for address in addresses]


def names(frame):
    return [call.name for call in frame.calls]


def parse_frame(line):
    naming, start, *rest = line.rstrip("\n").split("\t")
    calls = [Call(*rest[i:i + 4], int(rest[i + 4]), int(rest[i + 5]))
             for i in range(0, len(rest), 6)]
    return Frame(int(naming), int(start, 16), calls)


def name_offsets(path, *batches, pace="recording", debug_dir="/usr/lib/debug"):
    """The frames of all the batches, and the worker's complaints."""
    text = "\n".join("".join(f"{offset:x}\n" for offset in batch) for batch in batches)
    done = subprocess.run([BUILD / "name-offsets", path, pace, debug_dir], input=text, check=True,
                          capture_output=True, text=True, errors="replace", timeout=300)
    assert "Sanitizer" not in done.stderr or "DEADLYSIGNAL" in done.stderr, done.stderr
    return [parse_frame(line) for line in done.stdout.split("\n")[:-1]], done.stderr


def name_addresses(path, addresses, **options):
    return name_offsets(path, offsets_of(path, addresses), **options)[0]


def random_addresses(functions, count, seed=1):
    rng = random.Random(seed)
    chosen = rng.choices(functions, [function.size for function in functions], k=count)
    return [function.address + rng.randrange(function.size) for function in chosen]


def reference_calls(path, addresses):
    """What llvm-symbolizer says: for each address, its calls from the outermost."""
    text = output_of("llvm-symbolizer", f"--obj={path}", "--output-style=JSON", "--no-demangle",
                     input="".join(f"{address:#x}\n" for address in addresses),
                     env={**os.environ, "DEBUGINFOD_URLS": ""})
    return [json.loads(line)["Symbol"][::-1] for line in text.splitlines()]


def original(symbol):
    """Without its version, the suffix of a compiler's clone, or the prefix of a glibc alias."""
    return re.sub(r"^__GI_|@.*|\.(isra|part|constprop|cold|llvm)\b.*", "", symbol)


def same_call(ours, theirs, aliases):
    symbol, wanted = original(ours.linkage or ours.name), original(theirs["FunctionName"])
    # With no linkage name, llvm-symbolizer gives the bare name, and profd qualifies it.
    named = (symbol == wanted or not wanted or symbol.endswith("::" + wanted)
             or bool(aliases[symbol] & aliases[wanted]))
    file = os.path.normpath(theirs["FileName"])
    return named and ours.line == theirs["Line"] and (not ours.line or file.endswith(ours.file))


def disagreements(path, count, reference=None, symbols=None, **options):
    """Those of `count` random addresses whose names, inlined calls, files or lines differ."""
    functions = functions_of(symbols or reference or path)
    aliases = collections.defaultdict(set)
    for function in functions:
        aliases[original(function.name)].add(function.address)
    addresses = random_addresses(functions, count)
    frames = name_addresses(path, addresses, **options)
    assert sum(frame.naming == DEBUG_INFO for frame in frames) > count / 4
    return [(hex(address), frame.calls, calls) for address, frame, calls
            in zip(addresses, frames, reference_calls(reference or path, addresses), strict=True)
            if len(frame.calls) != len(calls)
            or not all(same_call(*pair, aliases) for pair in zip(frame.calls, calls))]
