import csv
import gzip
import io
import json
import os
import random
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from pytest import approx

from harness import compile_workload, parse_folded, share
from profiles import SERVER, Database, refusal

SVG = "{http://www.w3.org/2000/svg}"
PERF_SCRIPT = """\
# ========
# captured on    : Sun Jan  3 14:00:00 2027
Worker 12 2125/2130 [001] 5021.400000:   10000000 cpu-clock:pppH:
\tffffffff81001234 do_syscall_64+0x44 ([kernel.kallsyms])
\t            1a20 [unknown] (/usr/lib/libz.so.1)
\t            b3c4 add+0x4 (inlined)
\t            b3c4 Table::operator() (int)+0x1f4 (/opt/web (deleted))
\t            a000 main+0x10 (/opt/web (deleted))

Worker 12 2125/2130 [001] 5021.500000:          1 sched:sched_switch: prev_comm=a ==> next_comm=b
\t            a000 main+0x10 (/opt/web (deleted))

           cc1 77 [000] 5046.390000:   10000000 cpu-clock:pppH:      4005d0 lex+0x3 (/bin/cc1)
"""


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def go(*args, **options):
    need("go")
    done = subprocess.run(["go", *map(str, args)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def varint(number):
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def message(*fields):
    """Protocol buffer bytes from (number, integer or bytes) pairs."""
    return b"".join(varint(key << 3) + varint(value) if isinstance(value, int) else
                    varint(key << 3 | 2) + varint(len(value)) + value for key, value in fields)


def pprof_of(names, comm=b"prog", build_id=b""):
    """One second in each function; unlike text, this format can carry any name."""
    strings = [b"", b"cpu", b"nanoseconds", b"comm", comm, b"build_id", build_id, *names]
    labels = (3, message((1, 3), (2, 4))), (3, message((1, 5), (2, 6)))
    fields = [(1, message((1, 1), (2, 2))), (11, message((1, 1), (2, 2))), (12, 10**7)]
    for number in range(1, len(names) + 1):
        fields += [(2, message((1, number), (2, 10**9), *labels)),
                   (4, message((1, number), (4, message((1, number), (2, number))))),
                   (5, message((1, number), (2, number + 6), (4, number + 6)))]
    return message(*fields, *((6, text) for text in strings))


def test_folded_exports_again_line_for_line(tmp_path):
    generator = random.Random(1)
    names = ["main", "a b", "f_[k]", "g_[j]", "x.so+0x10", "x.so+0x010", "k+0x1_[k]", "名前",
             "leaf 7", "[truncated: by someone]", "operator()", "/a/b+0x1"]
    stacks = {";".join(generator.choices(names, k=generator.randint(1, 12))) for _ in range(500)}
    stacks |= {"deep;" + ";".join(f"f{i % 9}" for i in range(4096)), "a;[truncated: bad frame];b"}
    lines = [f"{stack} {generator.choice([1, 7, 5_000_000_000 // (1 + 99 * (len(stack) > 5))])}"
             for stack in sorted(stacks)]
    assert Database(tmp_path).load("\n".join(lines), rate=997).out("export").splitlines() == lines


@pytest.mark.parametrize("change", [
    lambda text: text.replace(b"\n", b"\r\n"),
    lambda text: text.replace(b"\n", b"\r"),
    lambda text: b"\xef\xbb\xbf" + text,
    lambda text: b"\n# a comment\n" + text.replace(b"\n", b"  \n\n"),
    lambda text: re.sub(rb" (\d+)\n", rb"\t\1.0\n", text),
    lambda text: text.rstrip(),
    gzip.compress,
])
def test_text_as_people_save_it(tmp_path, change):
    assert Database(tmp_path).load(change(SERVER.encode())).out("export") == SERVER


@pytest.mark.parametrize("content, cause", [
    (b"a;b 1\na;c\n", "line 2 is not a stack and a count"),
    (b"a;b 1\na;c -4\n", "line 2"),
    (b"a;b 1,200\n", "line 1"),
    (b"a;b 99999999999999999999\n", "too large"),
    (b"a" + b";b" * 5000 + b" 1\n", "too many frames"),
    (b"\n", "no samples"),
    (SERVER.encode("utf-16"), "UTF-16"),
    (gzip.compress(SERVER.encode() * 9)[:-9], "cut short"),
    (pprof_of([b"f"])[:-2], "damaged"),
    (b"PERFILE2" + bytes(99), "perf script"),
    (PERF_SCRIPT.encode() + b"what is this\n", "line 14"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_a_bad_file_loads_nothing(tmp_path, content, cause):
    (tmp_path / "input").write_bytes(content)
    new, old = Database(tmp_path, "new.db"), Database(tmp_path).load(SERVER)
    for db in (new, old):
        assert cause in refusal(db.ctl("import", tmp_path / "input", check=False))
    assert not new.path.exists() and old.out("export") == SERVER


def test_damaged_pprof_never_crashes(tmp_path):
    db = Database(tmp_path).load(SERVER)
    whole = gzip.decompress(db.out("export", "--format", "pprof", text=False))
    generator = random.Random(2)
    for _ in range(40):
        damaged = bytearray(whole)
        for _ in range(2):
            damaged[generator.randrange(len(damaged))] = generator.randrange(128)
        (tmp_path / "damaged").write_bytes(damaged)
        done = Database(tmp_path, "damaged").ctl("top", check=False, errors="replace")
        assert done.returncode == 0 or refusal(done)


def test_perf_script(tmp_path):
    db = Database(tmp_path)
    db.ctl("import", "--at", "2027-01-03 14:00 UTC", "-", input=PERF_SCRIPT)
    assert db.out("export") == (
        "Worker 12;main;Table::operator() (int);add;libz.so.1+0x1a20;do_syscall_64_[k] 1\n"
        "cc1;lex 1\n")
    assert db.out("export", "--event", "sched:sched_switch") == "Worker 12;main 1\n"
    assert db.json("ps")["window"]["recorded_seconds"] == approx(25)
    late = db.json("ps", "--since", "2027-01-03 14:00:20 UTC", "--duration", "1m")
    assert [row["pid"] for row in late["rows"]] == [77]


def test_real_perf_script(tmp_path, root):
    need("perf")
    program = compile_workload("spin.c", tmp_path / "spin", "-g")
    data = tmp_path / "perf.data"
    recorded = subprocess.run(["perf", "record", "-N", "-e", "cpu-clock", "-F", "199", "-g", "-o",
                               data, "--", program, "0.3"], capture_output=True, text=True)
    if recorded.returncode != 0:
        pytest.skip(f"perf cannot record here: {recorded.stderr}")
    for number, options in enumerate(([], ["--header"], ["-G"], ["-F", "+pid,+srcline"])):
        text = subprocess.check_output(["perf", "script", "-i", data, *options], text=True)
        db = Database(tmp_path, f"{number}.db")
        db.ctl("import", "-", input=text)
        stacks = parse_folded(db.out("export"))
        assert sum(count for _, count in stacks) == len(re.findall(r"\d cpu-clock\S*:", text))
        assert share(stacks, lambda frames: frames[0] == "spin" and len(frames) > 1) > 0.9


def test_pprof_round_trip_and_go_tool_pprof(tmp_path):
    path = tmp_path / "cpu.pprof"
    done = Database(tmp_path).load(SERVER).ctl("export", "-o", path)
    assert "30.00 CPU seconds" in done.stderr and not done.stdout
    again = Database(tmp_path, "cpu.pprof")
    assert again.out("export") == SERVER and again.json("top")["rate"] == 0.5
    assert re.search(r"12s 40.00% .* parse\n", go("tool", "pprof", "-top", path))
    raw = go("tool", "pprof", "-raw", path)
    assert "samples/count cpu/nanoseconds" in raw and "comm:[postgres]" in raw and "pid" not in raw
    locations = re.findall(r"^ +(\d+): 0x", raw, re.M)
    assert locations == [str(number + 1) for number in range(len(locations))]


GO_PROGRAM = """package main
import ("os"; "runtime/pprof"; "time")
var sink uint64
func mix(x uint64) uint64 { return x*x*6364136223846793005 + x>>7 }
//go:noinline
func work() { for i := 0; i < 1000000; i++ { sink = mix(sink + 1) } }
func main() {
    pprof.StartCPUProfile(os.Stdout)
    for end := time.Now().Add(time.Second / 2); time.Now().Before(end); { work() }
    pprof.StopCPUProfile()
}
"""


@pytest.fixture(scope="module")
def go_profiles(tmp_path_factory):
    """A profile written by Go's runtime, and the same after a trip through profd."""
    directory = tmp_path_factory.mktemp("go")
    (directory / "main.go").write_text(GO_PROGRAM)
    go("build", "-o", "prog", "main.go", cwd=directory)
    (directory / "go.pprof").write_bytes(subprocess.check_output([directory / "prog"]))
    Database(directory, "go.pprof").ctl("export", "-o", directory / "default.pgo")
    return directory / "go.pprof", directory / "default.pgo"


def test_lines_and_inlines_of_a_go_profile_survive(go_profiles):
    def table(path):
        text = go("tool", "pprof", "-top", "-lines", "-nodefraction=0", "-symbolize=none", path)
        return sorted(tuple(row.split()[:2] + row.split()[3:])
                      for row in text.split("cum%\n")[1].splitlines())

    theirs, ours = map(table, go_profiles)
    assert ours == theirs and any("(inline)" in row for row in ours)
    lines = Database(go_profiles[0].parent, "go.pprof").rows("top", "--by", "line", "--function",
                                                             r"main\.(work|mix)")
    assert set(lines) == {"main.go:4", "main.go:6"}


def test_go_pgo_accepts_it(go_profiles):
    version = re.search(r"go1\.(\d+)", go("version"))
    if int(version[1]) < 23:
        pytest.skip("go tool preprofile needs Go 1.23")
    theirs, ours = (go("tool", "preprofile", "-i", path) for path in go_profiles)
    assert ours == theirs and "main.work" in ours
    go("build", "-pgo=default.pgo", "-o", "optimised", "main.go", cwd=go_profiles[0].parent)


def test_speedscope(tmp_path):
    Database(tmp_path).load(SERVER).ctl("export", "-o", tmp_path / "cpu.speedscope.json")
    document = json.loads((tmp_path / "cpu.speedscope.json").read_text())
    profile, = document["profiles"]
    names = [frame["name"] for frame in document["shared"]["frames"]]
    assert "".join(f"{';'.join(names[frame] for frame in stack)} {weight // 10**7}\n"
                   for stack, weight in zip(profile["samples"], profile["weights"])) == SERVER
    assert (profile["unit"], profile["endValue"]) == ("nanoseconds", 30 * 10**9)


def test_diff_says_that_a_build_changed(tmp_path):
    db = Database(tmp_path).load(pprof_of([b"f"], build_id=b"aaaa1111"))
    db.load(pprof_of([b"f", b"g"], build_id=b"bbbb2222"), at="2027-01-03 14:01 UTC")
    assert "prog: the build ID changed from aaaa1111 to bbbb2222" in db.out(
        "diff", "--at", "2027-01-03 14:01 UTC")
    assert list(db.rows("diff", "--build-id", "bbbb", "--base-build-id", "aaaa")) == ["g"]


HOSTILE = [b"a;b", b"two\nlines 9", b"half\xe2\x82", b"</script><script>alert(1)</script>",
           b"\x1b[2J\x1b]0;x\x07", b"\xc2\x9b31m", b"=cmd|' /C calc'!A0", b"\"quoted\", -- ]]>&",
           b"\xef\xbf\xbf", b"%s%n", "right\u202eleft".encode()]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    db = Database(tmp_path_factory.mktemp("hostile"))
    return db.load(pprof_of(HOSTILE, comm=b"@;\n\x1b[1m\xff"))


@pytest.mark.parametrize("command", [
    ("top",), ("top", "--by", "comm,line"), ("ps",), ("tree",), ("tree", "."), ("export",),
    ("timeline", "--by", "comm,function", "-n", "20"), ("sql", "SELECT * FROM samples"),
    ("diff", "--base-comm", "\x1b[1m")])
def test_hostile_names_stay_text(hostile, command):
    for output in ("table", "csv"):
        done = hostile.ctl(*command, "--format", output, errors="strict")
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", done.stdout + done.stderr)
    rows = list(csv.reader(io.StringIO(done.stdout)))
    assert len(rows) > 1 and len({len(row) for row in rows}) == 1
    assert not any(re.match("[=@]", cell) for row in rows for cell in row)
    text = hostile.out(*command, "--format", "json")
    assert text.isascii() and json.loads(text)


def test_totals_survive_hostile_names(hostile, tmp_path):
    stacks = parse_folded(hostile.out("export"))
    assert [(len(frames), count) for frames, count in stacks] == [(2, 100)] * len(HOSTILE)
    assert {name.replace("\ufffd", "") for name in hostile.rows("top")} == {
        name.decode(errors="ignore") for name in HOSTILE}
    assert len(hostile.json("flame")["flame"]["names"]) == len(HOSTILE) + 2
    json.loads(hostile.out("export", "--format", "speedscope"))
    svg = ElementTree.fromstring(hostile.out("flame"))
    assert len(list(svg.iter(SVG + "script"))) == 1
    assert len(list(svg.iter(SVG + "title"))) == len(HOSTILE) + 2
    assert "<script>alert" not in hostile.out("flame", "--format", "html")
    hostile.ctl("export", "-o", tmp_path / "p.pprof")
    assert b"\xe2\x82" not in gzip.decompress((tmp_path / "p.pprof").read_bytes())
    assert f"of {len(HOSTILE)}s total" in go("tool", "pprof", "-top", tmp_path / "p.pprof")


def test_differential_flame_graph_shows_what_went_away(tmp_path):
    db = Database(tmp_path).load("a;same 1000\na;gone 1000\n")
    db.load("a;same 1010\na;new 1000\n", at="2027-01-03 14:01 UTC")
    svg = ElementTree.fromstring(db.out("diff", "--at", "2027-01-03 14:01 UTC", "--format", "svg"))
    boxes = {box[0].text.split()[0]: box[1] for box in svg.find(SVG + "g")}
    assert [boxes[name].get("fill") for name in ("new", "gone", "same")] == [
        "#ff5555", "#556eff", "#dddddd"]
    assert boxes["gone"].get("width") == boxes["new"].get("width")


def test_svg_zooms_and_searches_in_a_browser(tmp_path):
    need("chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    Database(tmp_path).load(SERVER).ctl("flame", "-o", tmp_path / "cpu.svg")
    options = webdriver.ChromeOptions()
    options.add_argument("--headless")
    options.add_argument("--window-size=1300,800")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    service = webdriver.chrome.service.Service(shutil.which("chromedriver"))
    with webdriver.Chrome(service=service, options=options) as browser:
        browser.get((tmp_path / "cpu.svg").as_uri())
        boxes = {box.get_attribute("textContent").split()[0]: box
                 for box in browser.find_elements("css selector", "#frames g")}
        boxes["query"].click()
        assert boxes["parse"].rect["width"] == approx(1180 * 2 / 3, abs=2)
        assert not boxes["malloc"].is_displayed()
        browser.find_element("id", "reset").click()
        assert boxes["parse"].rect["width"] == approx(1180 * 0.4, abs=2)
        browser.find_element("id", "search").click()
        browser.switch_to.alert.send_keys("query|parse|malloc")
        browser.switch_to.alert.accept()
        assert browser.find_element("id", "search").text == "Matched 90.0%"
