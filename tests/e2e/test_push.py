"""Pushing to a current ClickHouse, over TLS, and to a stand-in for Pyroscope."""
import base64
import email.parser
import gzip
import json
import os
import subprocess
import threading
import urllib.parse
from pathlib import Path

import pytest

from clickhouse import Fleet, http_server
from harness import BUILD, compile_workload, parse_folded, profctl, wait_for

CHDB = os.environ.get("PROFD_CHDB")


def pushed(daemon):
    return daemon.json("status")["fleet"]


def run_and_pause(daemon, cgroup, tmp_path):
    cgroup.run(compile_workload("spin.c", tmp_path / "spin", "-g"), 0.2)
    daemon.ctl("pause")
    return daemon.json("top", "--since", "1h")


class Embedded:
    """ClickHouse's HTTP interface, as far as profd uses it, in front of chdb."""

    def __init__(self, process, directory):
        self.process, self.directory, self.lock = process, directory, threading.Lock()

    def run(self, sql, output="RowBinary"):
        print(json.dumps({"sql": sql, "format": output}), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise ValueError(answer["error"])
        return base64.b64decode(answer["rows"])

    def load(self, table, rows):
        (self.directory / "rows").write_bytes(rows)
        self.run(f"INSERT INTO {table} FROM INFILE '{self.directory}/rows' FORMAT RowBinary")

    def execute(self, parameters, headers, body):
        sql = parameters.pop("query", None) or body.decode()
        for name in parameters.keys() & {"insert_distributed_sync", "skip_unavailable_shards"}:
            self.run(f"SET {name} = {parameters[name]}")
        if sql.startswith("INSERT"):
            return self.load(sql.split()[2], gzip.decompress(body)) or b""
        form = email.parser.BytesParser().parsebytes(
            f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + body)
        for part in form.get_payload() if form.is_multipart() else []:
            name = part.get_filename()
            self.run(f"DROP TEMPORARY TABLE IF EXISTS {name}")
            self.run(f"CREATE TEMPORARY TABLE {name} ({parameters[name + '_structure']})")
            if rows := part.get_payload(decode=True):
                self.load(name, rows)
        return self.run(sql, "JSONCompact" if sql.endswith("JSONCompact") else "RowBinary")

    def __call__(self, path, headers, body):
        parameters = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(path).query))
        with self.lock:
            try:
                return 200, self.execute(parameters, headers, body)
            except ValueError as error:
                return 500, str(error).encode()


@pytest.mark.skipif(not CHDB, reason="PROFD_CHDB does not name the folder of the npm package chdb")
def test_the_sql_runs_on_a_current_clickhouse(start_daemon, cgroup, tmp_path):
    command = ["node", Path(__file__).with_name("chdb_server.cjs"), CHDB, tmp_path / "chdb"]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as node:
        server = Embedded(node, tmp_path)
        with http_server(server) as url:
            fleet = Fleet(url)
            assert "daily" not in fleet.ctl("fleet-init", "--retention-10s", "5d").stdout
            assert "kept for 5d" in fleet.ctl("fleet-init").stdout
            assert b"TTL" in server.run("SHOW CREATE TABLE profd.series_10s")
            daemon = start_daemon(fleet=url, frequency=499, host_name="a", labels="role=web")
            local = run_and_pause(daemon, cgroup, tmp_path)
            build = daemon.json("ps", "--exe", "spin")["rows"][0]["build_id"]
            daemon.stop()
            server.run("INSERT INTO profd.series_10s SELECT * FROM profd.series_10s")
            for window in ["--since", "1h"], ["--since", "1d", "--duration", "2d"]:
                assert fleet.json("top", *window)["total"] == local["total"] > 0
                picked = fleet.json("top", *window, "--label", "role=web", "--build-id", build)
                assert picked["rows"][0]["name"] == "hot"
                assert fleet.json("timeline", *window, "--by", "host")["series"][0]["name"] == "a"
                rows = fleet.json("sql", *window, "SELECT function, sum(count) AS n FROM samples"
                                  " GROUP BY function ORDER BY n DESC")["rows"]
                assert rows[0]["function"] == "hot"
                assert sum(row["n"] for row in rows) == local["samples"]


def test_pyroscope_gets_what_its_api_asks_for_over_verified_tls(start_daemon, cgroup, tmp_path):
    pem, secret = tmp_path / "server.pem", tmp_path / "secret"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:prime256v1", "-nodes", "-subj", "/CN=127.0.0.1", "-addext",
                    "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem],
                   check=True, capture_output=True)
    secret.write_text("123:token\n")
    statuses, taken = [429], []

    def pyroscope(path, headers, body):
        if statuses:
            return statuses.pop(), b"slow down"
        taken.append((path, headers, json.loads(body)))
        return 200, b"{}"

    with http_server(pyroscope, pem) as url:
        settings = {"pyroscope": url, "pyroscope_tenant": "team", "fleet_credentials": secret,
                    "fleet_interval": "1s", "frequency": 499, "host_name": "a",
                    "labels": "role=web"}
        daemon = start_daemon(**settings)
        local = run_and_pause(daemon, cgroup, tmp_path)
        assert "certificate" in wait_for(lambda: pushed(daemon).get("error"), "a refusal")
        daemon.stop()
        assert statuses and not taken
        daemon.settings["fleet_ca"] = pem
        daemon.start()
        wait_for(lambda: taken and not pushed(daemon)["backlog"], "the push")
        seconds = 0
        for path, headers, message in list(taken):
            assert path == "/push.v1.PusherService/Push" and headers["X-Scope-OrgID"] == "team"
            assert headers["Content-Type"] == "application/json"
            assert base64.b64decode(headers["Authorization"].split()[1]) == b"123:token"
            for series in message["series"]:
                labels = {label["name"]: label["value"] for label in series["labels"]}
                if labels["service_name"] != "spin":
                    continue
                assert labels == {"__name__": "process_cpu", "service_name": "spin", "host": "a",
                                  "role": "web"}
                pprof = base64.b64decode(series["samples"][0]["rawProfile"])
                (tmp_path / "p.pprof").write_bytes(pprof)
                answer = profctl("--db", tmp_path / "p.pprof", "export", "--format", "folded")
                seconds += sum(count for frames, count in parse_folded(answer.stdout)
                               if "hot" in frames) / 499
        hot, = (row for row in local["rows"] if row["name"] == "hot")
        assert seconds == pytest.approx(hot["total"], abs=1e-3)

        statuses.append(400)
        daemon.ctl("resume")
        cgroup.run(tmp_path / "spin", 0.05)
        daemon.ctl("ps")
        wait_for(lambda: pushed(daemon)["lost_chunks"], "a refused batch to count as lost")
        daemon.stop()


def test_the_helper_runs_only_while_it_is_configured(start_daemon, tmp_path):
    def has_helper():
        listed = subprocess.run(["ps", "-o", "args=", "-p", ",".join(map(str, daemon.pids()))],
                                capture_output=True, text=True)
        return "profd-push" in listed.stdout

    config = tmp_path / "profd.conf"
    config.write_text("")
    daemon = start_daemon(config=config)
    assert not has_helper() and "fleet" not in daemon.json("status")
    with http_server(lambda *_: (200, b"")) as url:
        config.write_text(f"fleet = {url}\nhost-name = a\n")
        daemon.ctl("reload")
        wait_for(lambda: pushed(daemon).get("host") == "a", "the helper")
        assert has_helper()
        config.write_text("")
        daemon.ctl("reload")
        wait_for(lambda: not has_helper(), "the helper to end")


@pytest.mark.parametrize("flag, words", [
    ("--fleet=http://me:hunter2@127.0.0.1:1", "fleet-credentials"), ("--labels=role", "role=web"),
    ("--labels=a=1,a=2", "twice"), ("--host-name=a b", "not a name")])
def test_bad_settings_are_refused(flag, words):
    done = subprocess.run([BUILD / "profd", "--config=/dev/null", "--state-dir=/dev/null/x", flag],
                          capture_output=True, text=True, timeout=30)
    assert done.returncode == 2 and words in done.stderr and "hunter2" not in done.stderr
