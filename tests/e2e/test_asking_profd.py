"""The same questions through the socket, over TCP and on files, with real samples."""
import json
import os
import time
from datetime import datetime, timezone

from pytest import approx

from harness import compile_workload, profctl
from profiles import Database, refusal


def test_every_source_gives_the_same_answer(start_daemon, cgroup, tmp_path):
    daemon = start_daemon(frequency=199)
    cgroup.run(compile_workload("spin.c", tmp_path / "spin", "-g"), 1)
    time.sleep(1.1)
    here = daemon.json("top", "--comm", "spin", "--by", "line")
    assert here["total"] == approx(1, rel=0.25)
    assert here["rows"][0]["function"] == "hot" and here["rows"][0]["line"] > 0

    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf" + daemon.token.encode() + b"\r\n")
    host = ("--host", daemon.url, "--token-file", tmp_path / "token")
    daemon.ctl("backup", tmp_path / "socket.db")
    profctl(*host, "backup", tmp_path / "host.db")
    expected = daemon.ctl("export", "--comm", "spin")
    assert "CPU seconds" in expected.stderr
    for source in (host, ("--db", daemon.db), ("--db", tmp_path / "socket.db"),
                   ("--db", tmp_path / "host.db")):
        assert profctl(*source, "export", "--comm", "spin").stdout == expected.stdout

    assert "needs its token" in refusal(profctl("--host", daemon.url, "top", check=False))
    assert "--cpu: " in refusal(daemon.ctl("top", "--cpu", "0", check=False))
    assert "JST" in daemon.ctl("ps", env={**os.environ, "TZ": "Asia/Tokyo"}).stdout
    assert "sampling" in daemon.ctl("status").stdout
    refusal(profctl("--db", daemon.db, "import", "-", input="a;b 1\n", check=False))

    base = Database(tmp_path).load("spin;main;cold 1\n", duration="1h")
    failed = daemon.ctl("diff", "--base-db", base.path, "--comm", "spin", "--since", "1m",
                        "--fail-above", "50", "--format", "json", check=False)
    assert failed.returncode == 3 and json.loads(failed.stdout)["rows"][0]["name"] == "hot"
    assert "matched nothing" in refusal(daemon.ctl("diff", base.path, "--comm", "x", check=False))
    assert daemon.ctl("diff", "--comm", "spin", "--base-comm", "x", "--fail-above", "5",
                      check=False).returncode == 3


def test_local_times_work_when_profd_lacks_the_zone(start_daemon, monkeypatch, tmp_path):
    caller = {**os.environ, "TZ": "Europe/Berlin"}
    monkeypatch.setenv("TZDIR", str(tmp_path))
    daemon = start_daemon()
    answer = daemon.ctl("ps", "--since", "2026-01-01 12:00", "--until", "2026-07-01 12:00",
                        "--format", "json", env=caller)
    asked = json.loads(answer.stdout)["asked"]
    assert asked["since"][-6:] == asked["until"][-6:], "profd was left with one fixed offset"
    assert [datetime.fromisoformat(asked[end]).astimezone(timezone.utc).hour
            for end in ("since", "until")] == [11, 10]


def test_two_recorded_commands_are_compared_by_cpu_seconds(root, tmp_path):
    for name, seconds in (("before", 0.3), ("after", 0.9)):
        program = compile_workload("spin.c", tmp_path / "spin", f"-DUNUSED={name}", "-g3")
        profctl("record", "-o", tmp_path / f"{name}.db", "--", program, seconds)
    done = profctl("diff", tmp_path / "before.db", tmp_path / "after.db", "--fail-above", "50",
                   "--format", "json", check=False)
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["compared"]) == (3, "total")
    assert answer["rows"][0]["name"] == "hot"
    assert answer["rows"][0]["change_total"] == approx(0.6, rel=0.3)
    assert [change["change"] for change in answer["programs"]] == ["build-id"]
    threads = Database(tmp_path, "after.db").json("top", "--by", "tid")["rows"]
    assert threads[0]["thread"] == "spin" and threads[0]["tid"] > 0
