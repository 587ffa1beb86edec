import csv
import json
import os
import re
import shlex

import pytest
from pytest import approx

from harness import SOURCE, profctl
from profiles import SERVER, Database, refusal


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    """Two usual minutes, a gap of one, and a minute in which parse doubles and cron starts."""
    db = Database(tmp_path_factory.mktemp("queries"))
    db.load(SERVER).load(SERVER, at="2027-01-03 14:01 UTC")
    return db.load(SERVER.replace("1200", "2400") + "cron;main;backup 600\n",
                   at="2027-01-03 14:03 UTC")


FIRST = ("--at", "2027-01-03 14:00 UTC")
LAST = ("--at", "2027-01-03 14:03 UTC")


def test_top_gives_seconds_cpus_and_coverage(db):
    answer = db.json("top", *FIRST)
    assert (answer["total"], answer["rate"], answer["samples"]) == (30, 0.5, 3000)
    assert answer["coverage"]["cut"] == answer["coverage"]["unnamed"] == approx(1 / 30, abs=1e-5)
    rows = db.rows("top", *FIRST)
    assert list(rows)[:2] == ["parse", "malloc"]
    assert (rows["parse"]["self"], rows["parse"]["self_rate"]) == (12, 0.2)
    assert (rows["query"]["self"], rows["query"]["total_percent"]) == (0, 60)
    assert rows["walk"]["total"] == 1, "a recursive function counts once"
    assert rows["do_syscall_64"]["kind"] == "kernel"
    assert list(db.rows("top", *FIRST, "--sort", "total", "-n", "2")) == ["main", "serve"]


def test_table_states_its_window_in_local_time(db):
    text = db.out("top", "--at", "2027-01-03 15:00", env={**os.environ, "TZ": "Europe/Berlin"})
    assert text.startswith("2027-01-03 15:00:00 to 15:01:00 CET (1m): 30.00 CPU seconds, 0.50 CPUs")
    assert re.search(r"40\.0% +12\.00 +0\.200 +40\.0% +parse", text)
    assert "Coverage" not in text


def test_poor_coverage_is_mentioned(tmp_path):
    db = Database(tmp_path).load("a;[truncated: bad frame];f 50\na;main;a+0x10 50\n")
    assert "50% of stacks are cut, 50% is in unnamed functions" in db.out("top")
    assert "Coverage is poor" in db.ctl("export").stderr


def test_groups_and_filters(db):
    assert {name: row["self"] for name, row in db.rows("top", *FIRST, "--by", "comm").items()} == {
        "postgres": 20, "python3": 10}
    assert db.rows("top", *FIRST, "--by", "image")["libz.so.1"]["self"] == 1
    assert db.json("top", *FIRST, "--comm", "p*", "--function", "^pl")["total"] == 6
    assert db.json("top", *LAST, "--comm", "cron", "--comm", "python3")["total"] == 16
    assert [row["comm"] for row in db.json("ps")["rows"]] == ["postgres", "python3", "cron"]
    assert db.json("values")["values"]["comm"] == ["postgres", "python3", "cron"]


def test_a_pasted_name_finds_itself(tmp_path):
    names = ["libz.so.1+0x1a20", "main.(*T).Run", "A::operator[]", "f(char const*)"]
    db = Database(tmp_path).load("".join(f"a;{name} 100\n" for name in names))
    for name in names:
        assert list(db.rows("top", "--function", name)) == [name]
    assert db.json("top", "--function", "(?i)RUN$|^lib")["total"] == 2


def test_one_busy_thread_reads_as_one_cpu_at_any_rate_and_across_gaps(tmp_path):
    db = Database(tmp_path)
    db.load("a;spin 1140", at="2027-01-03 14:00 UTC", rate=19)
    db.load("a;spin 59940", at="2027-01-03 14:01 UTC", rate=999)
    db.load("a;spin 356400", at="2027-01-03 16:00 UTC", rate=99, duration="1h")
    for window in ((), FIRST, (*FIRST, "--duration", "2m"), (*FIRST, "--duration", "5s"),
                   ("--at", "2027-01-03 16:30 UTC"), ("--at", "2027-01-01", "--duration", "30d")):
        assert db.rows("top", *window)["spin"]["self_rate"] == approx(1, abs=1e-4)
        assert db.json("ps", *window)["rows"][0]["rate"] == approx(1, abs=1e-4)
        rates = db.json("timeline", *window)["series"][0]["rates"]
        assert {round(rate, 3) for rate in rates if rate is not None} == {1}
    assert db.out("export", *FIRST, "--duration", "2m") == f"a;spin {2 * 59940}\n"
    assert db.json("diff", "--at", "2027-01-03 14:01 UTC")["rows"] == []


@pytest.mark.parametrize("command", ["top", "ps", "tree", "timeline", "flame", "export"])
def test_an_empty_answer_says_why(db, command):
    gap = db.ctl(command, "--at", "2027-01-03 14:02 UTC", "--tz", "UTC")
    assert "no history from 2027-01-03 14:02:00 to 14:03:00 UTC" in gap.stdout + gap.stderr
    assert "filter comm 'nginx' matched nothing" in db.json(command, "--comm", "nginx")["empty"]


def test_tree(db):
    def flatten(node):
        return (node["name"], node["total"], [flatten(child) for child in node["children"]])

    answer = db.json("tree", *FIRST, "--function", "query")
    assert flatten(answer["callees"]) == ("query", 18, [("parse", 12, []), ("plan", 6, [])])
    assert flatten(answer["callers"]) == (
        "query", 18, [("serve", 18, [("main", 18, [("postgres", 18, [])])])])
    assert answer["callees"]["percent"] == 60
    assert flatten(db.json("tree", *FIRST, "--depth", "1")["callees"]) == (
        "all", 30, [("postgres", 20, []), ("python3", 10, [])])
    several = db.json("tree", *FIRST, "^p")["callees"]
    assert [child["name"] for child in several["children"]] == ["parse", "plan"]
    assert "matched nothing" in db.out("tree", "absent")


def test_timeline_shows_gaps_as_gaps(db):
    answer = db.json("timeline", "--by", "function", "-n", "1")
    assert (answer["step"], answer["recorded"]) == (60, [60, 60, 0, 60])
    assert [(series["name"], series["rates"]) for series in answer["series"]] == [
        ("parse", [0.2, 0.2, None, 0.4]), ("(other)", [0.3, 0.3, None, 0.4])]
    assert re.search(r"cron +│ +·+█+│ mean 0.033, peak 0.10", db.out("timeline"))
    rows = list(csv.DictReader(db.out("timeline", "--format", "csv").splitlines()))
    assert [row["cron"] for row in rows] == ["0.000000", "0.000000", "", "0.100000"]


def test_flame_keeps_totals_when_it_is_pruned_or_inverted(db):
    def nodes(*options):
        flame = db.json("flame", *FIRST, *options)["flame"]
        return [(depth, flame["names"][name], round(total * flame["scale"]))
                for depth, name, total in zip(flame["depth"], flame["name"], flame["total"])]

    assert nodes("--max-nodes", "2") == [
        (0, "all", 30), (1, "[smaller]", 10), (1, "postgres", 20), (2, "[smaller]", 20)]
    assert nodes("--inverted", "--function", "plan") == [
        (0, "all", 6), (1, "plan", 6), (2, "query", 6), (3, "serve", 6), (4, "main", 6),
        (5, "postgres", 6)]


def test_diff_compares_with_the_hour_before(db):
    answer = db.json("diff", *LAST)
    assert answer["base"]["asked"]["seconds"] == 3600 and answer["change_rate"] == approx(0.3)
    assert [(row["name"], row["comm"], row["change_rate"]) for row in answer["rows"]] == [
        ("parse", "postgres", 0.2), ("backup", "cron", 0.1)]
    assert [(change["comm"], change["change"]) for change in answer["programs"]] == [
        ("cron", "started")]
    assert "No change beyond sampling noise" in db.out("diff", "--at", "2027-01-03 14:01 UTC")
    assert "Baseline: No samples: there is no history" in db.out("diff", *FIRST)


def test_diff_of_two_programs_lines_up_their_functions(tmp_path):
    db = Database(tmp_path).load("old;main;a 1000\nold;main;b 1000\nnew;main;a 1000\n"
                                 "new;main;b 2000\n")
    assert list(db.rows("diff", "--comm", "new", "--base-comm", "old")) == ["b"]


def test_fail_above(db, tmp_path):
    before, after = tmp_path / "before.folded", tmp_path / "after.folded"
    before.write_text(SERVER)
    after.write_text(SERVER.replace("1200", "1800"))
    failed = profctl("diff", before, after, "--fail-above", "15%", check=False)
    assert failed.returncode == 3 and "rose by 20.0% of the baseline" in failed.stdout
    profctl("diff", before, after, "--fail-above", "25")
    profctl("diff", after, before, "--fail-above", "0")
    assert "nothing to compare" in refusal(db.ctl("diff", *FIRST, "--fail-above", "5", check=False))
    assert "only the baseline" in refusal(db.ctl("diff", "--comm", "absent", "--base-comm", "cron",
                                                 "--fail-above", "5", check=False))


def test_sql(db):
    query = "SELECT comm, sum(weight) / 1e9 AS cpu, NULL AS cpu FROM samples GROUP BY 1 LIMIT 1"
    assert db.json("sql", query)["rows"] == [{"comm": "cron", "cpu": 6.0, "cpu:3": None}]
    assert db.out("sql", query, *FIRST, "--format", "csv") == "comm,cpu,cpu\npostgres,20.0,\n"
    assert "No rows" in db.out("sql", "SELECT 1 WHERE 0")
    for bad in ("DELETE FROM samples", "SELEC 1"):
        refusal(db.ctl("sql", bad, check=False))


def test_backup_of_a_file(db, tmp_path):
    db.ctl("backup", tmp_path / "copy.db")
    assert Database(tmp_path, "copy.db").out("export") == db.out("export")
    assert os.listdir(tmp_path) == ["copy.db"]


@pytest.mark.parametrize("arguments, cause", [
    ("tpo", "did you mean 'top'"),
    ("top --snice 5m", "did you mean --since"),
    ("top -x", "unknown option -x"),
    ("top --since", "--since needs a value"),
    ("top --since 5m --since 6m", "--since is given twice"),
    ("top --at teatime", "--at: 'teatime' is not a time"),
    ("top --at 14:00 --since 5m", "--at: it goes with duration"),
    ("top --pid abc", "--pid: 'abc'"),
    ("top --pid ''", "--pid is empty"),
    ("top --function '('", "--function: "),
    ("top --cpu 0", "--cpu: history keeps no CPU numbers"),
    ("top --event cycles", "--event: "),
    ("top --by colour", "--by: 'colour' is not one of"),
    ("top --limit -1", "--limit: "),
    ("top --format pprof", "top writes json, table or csv"),
    ("top --tz /etc/passwd", "is not a time zone"),
    ("top extra", "unexpected argument 'extra'"),
    ("record -g true", "always have whole stacks"),
    ("top --socket s", "only one of"),
    ("timeline --step 1ms", "--step: "),
    ("flame -o graph.png", "names no format"),
    ("flame -o /nonexistent/graph.svg", "cannot write /nonexistent/graph.svg"),
    ("export -o /dev/full", "No space left"),
    ("diff", "say what to compare with"),
    ("pause", "needs a running profd"),
    ("set frequency", "is not KEY=VALUE"),
])
def test_a_mistake_gets_one_line(db, arguments, cause):
    assert cause in refusal(db.ctl(*shlex.split(arguments), check=False))


def test_missing_sources(tmp_path):
    assert "profd is not running" in refusal(profctl("--socket", tmp_path / "s", "ps", check=False))
    assert "absent.db" in refusal(profctl("--db", tmp_path / "absent.db", "ps", check=False))
    assert os.listdir(tmp_path) == []


def test_output_never_spoils_a_file(db, tmp_path):
    kept = tmp_path / "kept.json"
    kept.write_text("old")
    refusal(db.ctl("top", "--at", "never", "-o", kept, check=False))
    assert kept.read_text() == "old"
    db.ctl("top", "-o", kept)
    assert json.loads(kept.read_text())["rows"]
    assert "being read" in refusal(db.ctl("top", "--format", "csv", "-o", db.path, check=False))


def test_every_command_has_help_with_examples_and_is_in_the_manual():
    manual = (SOURCE / "man" / "profctl.1").read_text()
    commands = re.findall(r"^  ([a-z][a-z-]*) +[A-Z]", profctl("--help").stdout, re.M)
    assert {"top", "diff", "status", "import"} <= set(commands)
    for command in commands:
        text = profctl(command, "--help").stdout
        assert re.search(rf"Examples:\n.*profctl .*{command}", text), command
        assert re.search(rf"^\.(SS|B) .*{command}", manual, re.M), command
