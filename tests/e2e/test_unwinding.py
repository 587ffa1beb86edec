"""Stacks are whole through every kind of frame, or marked as cut; never wrong."""
import json
import os
import platform
import re
import subprocess

import pytest

from harness import WORKLOADS, compile_workload, profctl, record, share, wait_for
from stopped import both_views

pytestmark = pytest.mark.usefixtures("root")
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs x86-64")
RATE = ("-F", 1999)


def user_frames(frames):
    return [frame for frame in frames[1:] if not frame.endswith("_[k]")]


def is_whole(frames):
    return not any(frame.startswith("[truncated") for frame in frames)


def paths_to(stacks, leaf):
    """The distinct ways in which the samples of `leaf` reach it."""
    found = {";".join(frames[1:frames.index(leaf) + 1]) for frames, _ in stacks if leaf in frames}
    assert found, f"{leaf} was never sampled"
    return found


def assert_paths(stacks, leaf, pattern):
    for path in paths_to(stacks, leaf):
        assert re.fullmatch(pattern, path), path


MAIN = r"_start;__libc_start_main(_impl)?;__libc_start_call_main;main;"


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return compile_workload(
        "frames.c",
        tmp_path_factory.mktemp("bin") / "frames",
        "-fno-builtin",
        "-fno-stack-clash-protection",
        "-Wl,-z,lazy",
    )


@pytest.mark.parametrize("capture", ["bpf", "perf"])
@pytest.mark.parametrize(
    "case, leaf, rest",
    [
        ("ends_with_call", "hot_then_exit", "ends_with_call;hot_then_exit"),
        ("signal_handler", "hot", r"signal_handler;raises;.*raise;.*;__restore_rt;on_signal;hot"),
        ("realigned", "hot", "realigned;hot"),
        ("deep", "hot", r"deep;(recurse;){3001}hot"),
    ],
)
def test_exact_stack(frames, tmp_path, capture, case, leaf, rest):
    stacks = record(tmp_path / "r.db", frames, case, options=(*RATE, "--capture", capture))
    assert_paths(stacks, leaf, MAIN + rest)


@pytest.mark.parametrize(
    "case, seen",
    [
        ("vforks", "vfork"),
        ("starts_threads", "clone3?"),
        ("through_plt", ".*@plt"),
        ("in_vdso", "clock_gettime"),
        pytest.param("many_mappings", "hot", marks=pytest.mark.alone),
    ],
)
def test_every_sample_is_whole(frames, tmp_path, case, seen):
    stacks = record(tmp_path / "r.db", frames, case, options=RATE)
    assert any(re.fullmatch(f"_*{seen}", frame) for stack, _ in stacks for frame in stack)
    assert share(stacks, is_whole) > 0.995
    for stack, _ in stacks:
        if case in stack and is_whole(stack):
            assert stack[stack.index(case) - 1] == "main"


def test_lazy_binding(frames, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_BIND_NOT", "1")
    stacks = record(tmp_path / "r.db", frames, "through_plt", options=RATE)
    assert_paths(
        stacks,
        "_dl_fixup",
        MAIN + r"(through_plt;)?(\w+;)*_dl_runtime_resolve\w*;_dl_fixup" r"|_start;.*",
    )
    assert share(stacks, is_whole) > 0.995


def test_untouched_pages_in_a_large_frame(frames, tmp_path):
    stacks = record(tmp_path / "a.db", frames, "large_frame", options=RATE)
    assert_paths(stacks, "hot", MAIN + "large_frame;hot")
    stacks = record(tmp_path / "b.db", frames, "large_frame_in_thread", options=RATE)
    assert_paths(stacks, "hot", r"_*clone3?;start_thread;large_frame_thread;large_frame;hot")


@pytest.mark.parametrize(
    "case, pattern",
    [
        ("too_large_frame", r"\[truncated: stack too large\];too_large_frame;hot"),
        ("too_deep", r"\[truncated: too many frames\];(recurse;){4090,4095}hot"),
        ("alternate_stack", r"\[truncated: switched stack\];__restore_rt;on_signal;hot"),
    ],
)
def test_what_cannot_be_whole_is_marked(frames, tmp_path, case, pattern):
    assert_paths(record(tmp_path / "r.db", frames, case, options=RATE), "hot", pattern)


@x86_only
def test_a_coroutine_is_whole_to_its_first_function(frames, tmp_path):
    stacks = record(tmp_path / "r.db", frames, "coroutine", options=RATE)
    assert_paths(stacks, "hot", "__start_context;coroutine_body;hot")


def test_plain_capture_marks_what_it_cannot_copy(frames, tmp_path):
    stacks = record(tmp_path / "r.db", frames, "large_frame", options=(*RATE, "--capture", "perf"))
    assert_paths(stacks, "hot", r"\[truncated: stack unreadable\];large_frame;hot")


@pytest.mark.parametrize(
    "flags",
    [["-g"], ["-fno-omit-frame-pointer"], []],
    ids=["debug_frame", "frame_pointer", "nothing"],
)
def test_code_with_no_eh_frame(tmp_path, flags):
    middle = compile_workload(
        "callback.c", tmp_path / "middle.o", "-c", "-fno-asynchronous-unwind-tables", *flags
    )
    program = compile_workload("calls_middle.c", tmp_path / "program", middle)
    stacks = record(tmp_path / "r.db", program, options=RATE)
    cut = "" if flags else r"|\[truncated: no unwind info\];middle;hot"
    assert_paths(stacks, "hot", MAIN + "middle;hot" + cut)


def test_static_link_with_no_eh_frame_hdr(tmp_path):
    program = compile_workload("spin.c", tmp_path / "spin", "-static", "-Wl,--no-eh-frame-hdr")
    assert b"GNU_EH_FRAME" not in subprocess.check_output(["readelf", "-l", program])
    assert_paths(record(tmp_path / "r.db", program, 0.15, options=RATE), "hot", MAIN + "outer;hot")


@x86_only
def test_32_bit_process_is_marked(tmp_path):
    program = compile_workload("spin32.c", tmp_path / "spin32", "-m32", "-nostdlib", "-static")
    try:
        subprocess.run([program], check=True)
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    assert paths_to(record(tmp_path / "r.db", program, options=RATE), "hot") == {
        "[truncated: other architecture];hot"
    }


def test_hundreds_of_libraries(tmp_path):
    library = compile_workload("callback.c", tmp_path / "lib.so", "-shared", "-fPIC")
    program = compile_workload("loads_libraries.c", tmp_path / "program")
    arguments = []
    for number in range(300):
        (tmp_path / f"lib{number}.so").write_bytes(library.read_bytes())
        arguments += [tmp_path / f"lib{number}.so", "middle"]
    stacks = record(tmp_path / "r.db", program, "keep", 0.002, *arguments, options=RATE)
    assert_paths(stacks, "middle", MAIN + "middle")
    assert share(stacks, is_whole) > 0.995
    images = json.loads(
        profctl(
            "--db", tmp_path / "r.db", "top", "--by", "image", "--limit", 0, "--format", "json"
        ).stdout
    )
    assert images["row_count"] > 250


@pytest.mark.parametrize("part", ["gxx", "clang", "python", "sqlite", "short", "xz"])
def test_stock_programs_are_whole(tmp_path, part):
    stacks = record(tmp_path / "r.db", WORKLOADS / "mixed-load", 1, part, options=RATE)
    assert share([entry for entry in stacks if user_frames(entry[0])], is_whole) >= 0.99


def test_hand_written_assembly_is_whole(tmp_path):
    script = "for a in rsa2048 sha512 '-evp aes-128-gcm'; do timeout 0.4 openssl speed $a; done; :"
    stacks = record(tmp_path / "r.db", "sh", "-c", script, options=RATE)
    assert share(stacks, lambda stack: stack[0] == "openssl") > 0.8
    assert share([entry for entry in stacks if user_frames(entry[0])], is_whole) >= 0.99


def test_no_stack_bytes_or_arguments_are_stored(tmp_path):
    secret = "s3cret-" + os.urandom(8).hex()
    program = compile_workload("spin.c", tmp_path / "spin")
    record(tmp_path / "r.db", "env", f"TOKEN={secret}", program, 0.1, secret)
    everything = profctl("--db", tmp_path / "r.db", "sql", "select * from samples").stdout
    assert "hot" in everything and secret not in everything
    assert secret.encode() not in (tmp_path / "r.db").read_bytes()


def test_frames_agree_with_eu_stack(cgroup):
    process = cgroup.start(
        "sqlite3",
        ":memory:",
        (
            "with recursive c(x) as (select 1 union all "
            "select x + 1 from c) select count(distinct hex(x % 100003)) from c"
        ),
    )
    wait_for(lambda: cgroup.cpu_seconds() > 0.1, "sqlite3")
    for _ in range(3):
        ours, theirs = both_views(process.pid)
        assert "sqlite3_step" in ours and len(ours) == len(theirs)
        outer = ours.index("sqlite3_step") + 1
        assert ours[:outer] == theirs[:outer]
