"""Whole and right stacks on each architecture."""
import pytest

from harness import parse_folded, profctl
from machines import module_files, run
from stacks import assert_spins, assert_whole, count, is_cut, with_frame

CALLERS = {"leaf": "leaves_early", "leaves_early": "keeps_floats",
           "keeps_floats": "grows_its_frame", "grows_its_frame": "work"}
STOCK = """bash -c '/usr/bin/xz -1 </usr/bin/sqlite3 | /usr/bin/xz -d | /usr/bin/gzip >/dev/null
    mawk "BEGIN {for (i = 0; i < 300000; i++) s[i % 999] = i i}"
    sqlite3 :memory: "with recursive n(i) as (select 1 union all select i + 1 from n limit 100000)
        select count(distinct hex(i)) from n"
    for i in {1..20}; do mawk "BEGIN {}"; done'"""


def check_awkward_program(guest, *flags, options="", command="awkward 4", least=0.99):
    guest.compile("awkward.c", "awkward", *flags)
    stacks = [stack for stack in guest.record(command, f"-F 299 {options}")
              if stack[0][0] != "bash"]
    assert_whole(stacks, least)
    for frames, _ in stacks:
        for caller, callee in zip(frames, frames[1:]):
            assert is_cut([caller]) or CALLERS.get(callee, caller) == caller, frames
        assert is_cut(frames) or "work" not in frames or {"main", "start_thread"} & set(frames)
        if "strlen" in frames[-1] and "work" in frames and "_dl_fixup" not in frames:
            assert frames[-2] == "leaves_early", frames
    for function in *CALLERS.values(), "on_signal", "start_thread":
        assert count(stacks, lambda frames: function in frames and not is_cut(frames)), function
    return stacks


@pytest.mark.guests("amd64", "arm64")
@pytest.mark.parametrize("capture", [pytest.param("bpf", marks=pytest.mark.short), "perf"])
def test_optimised_code_without_frame_pointers(guest, capture):
    check_awkward_program(guest, options=f"--capture {capture}")


@pytest.mark.parametrize("kib, capture", [
    pytest.param(kib, capture, marks=pytest.mark.guests(f"arm64-{kib}k"))
    for kib, capture in [(16, "bpf"), (16, "perf"), (64, "perf")]])
def test_larger_pages(guest, kib, capture):
    assert guest.sh("grep -m1 KernelPageSize /proc/self/smaps").split()[1] == str(kib)
    check_awkward_program(guest, options=f"--capture {capture}")


@pytest.mark.guests("amd64", "arm64", "arm64-16k", "armhf")
def test_lazy_binding(guest):
    """With LD_BIND_NOT, every call of a library goes through the dynamic loader's resolver. On
    AArch64 its table is wrong at its first instruction, where samples are cut."""
    stacks = check_awkward_program(guest, "-funwind-tables", "-Wl,-z,lazy", least=0.97,
                                   command="bash -c 'LD_BIND_NOT=1 exec awkward 4'")
    assert count(stacks, with_frame("_dl_fixup")) > count(stacks, bool) / 4


@pytest.mark.guests("arm64-signed")
@pytest.mark.parametrize("protection", ["standard", "pac-ret+leaf+b-key"])
def test_signed_return_addresses(guest, protection):
    assert "paca" in guest.sh("cat /proc/cpuinfo")
    check_awkward_program(guest, f"-mbranch-protection={protection}")


@pytest.mark.guests("armhf")
@pytest.mark.parametrize("flags", [
    pytest.param("-funwind-tables -mthumb", marks=pytest.mark.short), "-funwind-tables -marm",
    "-funwind-tables -mthumb -mcpu=cortex-a7 -mfpu=neon-vfpv4", "-funwind-tables -mthumb -O0",
    "-g -mthumb", "-g -marm"])
def test_either_kind_of_table_and_of_code(guest, flags):
    check_awkward_program(guest, *flags.split())


@pytest.mark.guests("amd64", "arm64", "arm64-16k", "arm64-64k")
def test_stock_programs(guest):
    stacks = guest.record(STOCK, "-F 299")
    assert {"xz", "gzip", "mawk", "sqlite3"} <= {frames[0] for frames, _ in stacks}
    assert_whole(stacks)


@pytest.mark.guests("amd64", "arm64")
def test_python_functions(guest):
    guest.sh("printf 'def busy():\\n for i in range(3000000): i * i\\nbusy()\\n' >busy.py")
    stacks = guest.record("python3 -S busy.py")
    assert_whole(stacks, 0.98)
    assert count(stacks, with_frame("busy")) > count(stacks, bool) / 3, stacks


@pytest.mark.guests("armhf")
def test_stock_programs_are_marked_as_cut_and_doctor_names_the_remedy(guest):
    stacks = guest.record("sh -c '/usr/bin/gzip -9 </usr/bin/sqlite3; true'")
    own = [stack for stack in stacks if with_frame("gzip+")(stack[0])]
    assert count(own, is_cut) > 0.8 * count(own, bool)
    assert "-funwind-tables" in guest.attempt("profctl --db last.db doctor").stdout


@pytest.mark.short
@pytest.mark.guests("arm64", "armhf")
def test_a_stripped_program_gets_its_names_on_this_machine(guest):
    unstripped = guest.compile("spin.c", "unstripped", "-g", "-funwind-tables")
    guest.add_stripped(unstripped, "stripped")
    assert not count(guest.record("stripped 1"), with_frame("hot"))
    recording = guest.share / "last.db"
    profctl("--db", recording, "symbolize", "--symbols", unstripped)
    assert_spins(parse_folded(profctl("--db", recording, "export", "--format", "folded").stdout))
    assert "spin.c" in profctl("--db", recording, "top", "--by", "line").stdout


@pytest.mark.guests("arm64", "armhf")
def test_a_stripped_module_gets_its_names_on_this_machine(guest):
    module = module_files(guest.machine, ["wp512"])[-1]
    run(f"{guest.machine.triplet}-strip", "--strip-unneeded", "-o", guest.share / "bare.ko", module)
    guest.load_modules("algif_hash")
    guest.sh("insmod /share/bare.ko")
    assert not count(guest.record("kernel-work hash wp512"), with_frame("wp512_process_buffer"))
    recording = guest.share / "last.db"
    profctl("--db", recording, "symbolize", "--symbols", module)
    stacks = parse_folded(profctl("--db", recording, "export", "--format", "folded").stdout)
    assert count(stacks, with_frame("wp512_process_buffer")) > count(stacks, bool) / 3, stacks
