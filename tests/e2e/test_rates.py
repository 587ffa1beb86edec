"""Windows in which the rate changed: every view marks that, and stays right."""
import csv
import re
import subprocess

import pytest
from pytest import approx

from harness import parse_folded
from profiles import Database, make_uneven_history

START = 1767268800  # 2026-01-01 12:00 UTC
WINDOW = "--since", f"@{START}", "--until", f"@{START + 60}"


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    made = Database(tmp_path_factory.mktemp("rates"))
    make_uneven_history(made.path, START)
    return made


def test_totals_and_coverage(db):
    answer = db.json("top", *WINDOW)
    assert {row["name"]: row["self"] for row in answer["rows"]} == {"serve": 60, "spike": 6}
    assert answer["samples"] == 47 * 20 + 3 * 200 * 3 + 10 * 5
    coverage = answer["coverage"]
    assert (coverage["burst"], coverage["slowed"]) == approx((3 / 60, 10 / 60), abs=1e-5)
    assert coverage["sheddings"] == 2
    table = db.out("top", *WINDOW)
    assert "faster for 3s" in table and "slower for 10s" in table and "emptied 2 times" in table
    assert db.json("sql", *WINDOW, "SELECT 1")["coverage"] == {**coverage, "unnamed": None}
    assert "faster for 3s" in db.out("sql", "SELECT count(*) FROM samples")
    calm = db.json("top", "--since", f"@{START}", "--duration", "20s")
    assert calm["notes"] == [] and calm["coverage"]["burst"] == 0


def test_the_timeline_is_marked(db):
    answer = db.json("timeline", *WINDOW)
    assert answer["series"][0]["rates"] == approx([1, 1, 1.6, 1, 1, 1])
    assert (answer["burst"], answer["slowed"]) == ([0, 0, 3, 0, 0, 0], [0, 0, 0, 0, 10, 0])
    assert answer["sheddings"] == [0, 0, 0, 0, 2, 0]
    rows = list(csv.DictReader(db.out("timeline", *WINDOW, "--format", "csv").splitlines()))
    for column, key in ("burst_seconds", "burst"), ("slowed_seconds", "slowed"):
        assert [float(row[column]) for row in rows] == answer[key]
    lines = db.out("timeline", *WINDOW, "--points", 6).splitlines()
    marks, highest = lines[2], lines[3]
    assert marks.strip() == "▲ ▼" and marks.index("▲") == highest.index("█")
    assert "◆\n" in db.out("timeline", *WINDOW, "--points", 1)


def test_the_burst_alone_has_all_its_samples(db):
    answer = db.json("top", "--since", f"@{START + 24}", "--duration", "3s")
    assert (answer["samples"], answer["rate"], answer["coverage"]["burst"]) == (1800, 3, 1)


def test_counts_for_other_tools_are_in_proportion_to_time(db, tmp_path):
    folded = db.ctl("export", *WINDOW, "--format", "folded")
    assert parse_folded(folded.stdout) == [(["shop", "serve"], 12000), (["shop", "spike"], 1200)]
    assert "each count stands for 5 ms" in folded.stderr
    db.ctl("export", *WINDOW, "-o", tmp_path / "cpu.pprof")
    for index, unit, expected in ("samples", "", ["12000", "1200"]), ("cpu", "s", ["60s", "6s"]):
        top = subprocess.check_output(["go", "tool", "pprof", "-top", f"-sample_index={index}",
                                       f"-unit={unit or 'minimum'}", "-symbolize=none",
                                       tmp_path / "cpu.pprof"], text=True)
        assert re.findall(r"^ *(\w+) .*% +(?:serve|spike)$", top, re.M) == expected


def test_diff_finds_only_the_spike(db):
    answer = db.json("diff", "--since", f"@{START + 20}", "--duration", "40s",
                     "--base-since", f"@{START}", "--base-until", f"@{START + 20}")
    assert [(row["name"], row["change_rate"]) for row in answer["rows"]] == [("spike", 0.15)]
