"""The server of a running profd: who is let in, snapshots, scrapes, metrics and limits."""
import base64
import contextlib
import gzip
import json
import os
import re
import select
import socket
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Daemon, free_port, parse_folded, profctl, share, wait_for
from web_harness import Client, await_snapshot_samples, log_in, process_status, receive, server_pid

ENDLESS = "with recursive n(x) as (select 1 union all select x + 1 from n) "


def test_the_token_is_needed_everywhere_but_healthz(busy):
    for token in [None, "wrong", busy.token[:-1], busy.token + "0"]:
        stranger = Client(busy.url, token)
        for path in ["/", "/metrics", "/debug/pprof/profile", "top", "status", "/nothing"]:
            reply = stranger.get(path)
            assert reply.status == 401 and reply.headers["WWW-Authenticate"]
            assert b"spin.service" not in reply.body
        assert stranger.post("snapshot", pid=busy.spin.pid).status == 401
        assert stranger.get("/healthz")[::2] == (200, b"ok\n")
    basic = "Basic " + base64.b64encode(f"anyone:{busy.token}".encode()).decode()
    assert Client(busy.url).get("status", headers={"Authorization": basic}).status == 200
    assert busy.local.get("status").json["http"]["url"] == busy.url


def test_a_login_link_works_once_and_gives_less_than_the_token(busy):
    link = busy.ctl("web").stdout.strip()
    session = log_in(link)
    assert session.get("top").status == 200
    assert Client(busy.url).get(link.removeprefix(busy.url)).status == 401
    assert session.post("login").status == 403
    expiry, signature = session.token.split(".")
    assert Client(busy.url, f"{int(expiry) + 1}.{signature}").get("top").status == 401


def test_other_origins_and_hosts_are_refused(busy):
    for headers in [{"Origin": "http://other.invalid"}, {"Origin": "null"},
                    {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"},
                    {"Host": "other.invalid"}]:
        assert busy.tcp.post("snapshot", pid=busy.spin.pid, headers=headers).status == 403
        assert busy.tcp.get("top", headers=headers).status == 403
    assert busy.tcp.get("top", headers={"Origin": busy.url}).status == 200
    assert busy.tcp.get("top", headers={"Host": "localhost:1234"}).status == 200
    policy = ", ".join(busy.tcp.get("/").headers.get_all("Content-Security-Policy"))
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_control_is_by_post_on_the_socket_and_health_follows_it(busy):
    assert busy.tcp.post("pause").status == 403
    assert busy.local.get("pause").status == 405
    assert busy.tcp.get("snapshot", pid=busy.spin.pid).status == 405
    assert busy.local.post("pause", duration="soon").json["parameter"] == "duration"
    assert busy.local.post("pause", by="another").json["parameter"] == "by"
    assert busy.local.post("pause").status == 200
    try:
        health = busy.tcp.get("/healthz")
        assert health.status == 503 and "paused" in health.text
        assert "\nprofd_sampling 0\n" in busy.tcp.get("/metrics").text
    finally:
        assert busy.local.post("resume").status == 200
    assert busy.tcp.get("/healthz").status == 200
    assert {entry["by"] for entry in busy.tcp.get("status").json["controls"]} == {"root"}


def test_bad_requests_name_their_fault(busy):
    for path, name in [("top?snice=5m", "snice"), ("top?since=whenever", "since"),
                       ("top?format=jpeg", "format"), ("top?comm=%00", "comm"),
                       ("top?comm=%ff", "comm"), ("top?db=x.db", "db"), ("status?x=1", "x")]:
        reply = busy.tcp.get(path)
        assert (reply.status, reply.json["parameter"]) == (400, name)
        assert name in reply.json["error"]
    assert busy.tcp.get("nothing").status == 404
    assert busy.tcp.get("top", comm="x" * 20000).status == 414
    assert busy.tcp.get("top", headers={"X-Padding": "x" * 40000}).status == 431
    assert busy.tcp.post("snapshot", headers={"Content-Length": "1000000"}).status == 413
    scrape = busy.tcp.get("/debug/pprof/profile", seconds=600, snice=1)
    assert scrape.status == 400 and "snice" in scrape.text and scrape.headers["X-Go-Pprof"]


def test_replies_are_compressed_when_asked(busy):
    window = {"until": f"@{int(time.time()) - 1}", "since": "@1", "format": "svg"}
    packed = busy.tcp.get("flame", headers={"Accept-Encoding": "br, gzip;q=0.5"}, **window)
    assert packed.headers["Content-Encoding"] == "gzip"
    assert b"</svg>" in gzip.decompress(packed.body)
    plain = busy.tcp.get("flame", headers={"Accept-Encoding": "gzip;q=0"}, **window)
    assert b"</svg>" in plain.body


def test_too_many_connections_get_503_and_the_socket_still_works(busy):
    with contextlib.ExitStack() as crowd:
        for _ in range(520):
            crowd.enter_context(socket.create_connection(("127.0.0.1", busy.port)))
        reply = busy.tcp.get("status")
        assert reply.status == 503 and "connections" in reply.json["error"]
        assert busy.local.get("status").status == 200
    wait_for(lambda: busy.tcp.get("status").status == 200, "room")


def test_a_full_queue_gets_503_and_abandoned_queries_are_ended(busy):
    crowd = [busy.tcp.send("GET", "sql", query=ENDLESS + "select count(*) from n", until="@1")
             for _ in range(270)]
    answered, _, _ = select.select([connection.sock for connection in crowd], [], [], 30)
    assert answered[0].recv(12) == b"HTTP/1.1 503"
    for connection in reversed(crowd):
        connection.close()
    wait_for(lambda: busy.tcp.get("top").status == 200, "the queries to end")


def test_unread_replies_are_bounded(busy):
    large = {"query": ENDLESS + "select hex(zeroblob(50000)) from n limit 700", "format": "csv"}
    with contextlib.ExitStack() as stalled:
        replies = [stalled.enter_context(contextlib.closing(busy.tcp.send("GET", "sql", **large)))
                   .getresponse() for _ in range(3)]
        assert [reply.status for reply in replies] == [200, 200, 503]
        assert busy.tcp.get("top").status == 200
        for reply in replies:
            reply.close()
    wait_for(lambda: busy.tcp.get("sql", **large).status == 200, "the replies to be dropped")


def test_a_snapshot_in_any_format(busy):
    folded = busy.tcp.post("snapshot", body=f"pid={busy.spin.pid}&duration=0.5s&format=folded")
    assert share(parse_folded(folded.text), lambda frames: "hot" in frames) > 0.9
    kept = busy.tcp.post("snapshot", pid=busy.spin.pid, duration="0.5s", keep="true").json
    assert busy.tcp.get("top", recording=kept["recording"]).json["rows"][0]["name"] == "hot"
    assert busy.tcp.get("top", recording="gone").status == 404
    for bad, name in [({}, "pid"), ({"pid": "x"}, "pid"), ({"pid": 1, "format": "x"}, "format")]:
        assert busy.tcp.post("snapshot", **bad).json["parameter"] == name
    assert busy.tcp.post("snapshot", pid=2**22 + 1).status == 404
    assert busy.tcp.post("snapshot", pid=busy.spin.pid, duration="1d").status == 400


def test_a_snapshot_ends_early_with_its_data_or_when_its_client_goes(busy):
    before = set(busy.pids())
    waiting = busy.tcp.send("POST", "snapshot", pid=busy.spin.pid, duration="9m", id="mine")
    await_snapshot_samples(busy, busy.spin.pid)
    assert busy.tcp.post("snapshot/stop", id="another").status == 404
    assert busy.tcp.post("snapshot/stop", id="mine").status == 200
    assert receive(waiting).json["rows"][0]["name"] == "hot"

    crowd = [busy.tcp.send("POST", "snapshot", pid=busy.spin.pid, duration="9m", frequency=19,
                           id="crowd") for _ in range(5)]
    answered, _, _ = select.select([connection.sock for connection in crowd], [], [], 30)
    assert answered[0].recv(12) == b"HTTP/1.1 503"
    for connection in crowd:
        connection.close()
    wait_for(lambda: len(busy.pids()) <= len(before), "the abandoned snapshots to end")


def test_profctl_host(busy, tmp_path):
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbf" + busy.token.encode() + b"\r\n")
    remote = ("--host", busy.url, "--token-file", token)
    assert "hot" in profctl(*remote, "top").stdout
    profctl(*remote, "snapshot", busy.spin.pid, "--duration", "0.5s", "-o", tmp_path / "s.db")
    assert "hot" in profctl("--db", tmp_path / "s.db", "top").stdout
    assert log_in(profctl(*remote, "web").stdout.strip()).get("ps").status == 200
    assert "socket" in profctl(*remote, "pause", check=False).stderr
    token.write_text("wrong\n")
    refused = profctl(*remote, "top", check=False)
    assert refused.returncode != 0 and "token" in refused.stderr


def go_pprof(tmp_path, *arguments):
    environment = {"PATH": os.environ["PATH"], "HOME": tmp_path, "PPROF_TMPDIR": tmp_path}
    done = subprocess.run(["go", "tool", "pprof", *arguments], env=environment, text=True,
                          capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_go_tool_pprof_scrapes(busy, tmp_path):
    url = busy.url.replace("//", f"//profd:{busy.token}@") + "/debug/pprof/profile"
    raw = go_pprof(tmp_path, "-raw", "-seconds", "1", url)
    assert re.search(r"samples/count\S* cpu/nanoseconds", raw)
    assert re.search(r" hot \S*spin\.c:\d+ s=[1-9]", raw), "Go's PGO needs lines and start lines"
    assert "comm:[spin]" in raw and "unit:[spin.service]" in raw and "pid:" not in raw


def test_scrapes_block_and_never_overlap(busy):
    def scrape(**filters):
        began = time.monotonic()
        reply = busy.tcp.get("/debug/pprof/profile", seconds=1, format="folded", **filters)
        assert reply.status == 200 and time.monotonic() - began >= 1
        return sum(count for _, count in parse_folded(reply.text))

    def stored():
        time.sleep(1.1)
        return busy.tcp.get("top", since="1h").json["samples"]
    before = stored()
    with ThreadPoolExecutor() as pool:
        filtered = pool.submit(scrape, comm="another")
        counts = [scrape() for _ in range(3)]
    assert filtered.result() == 0 and min(counts) > 0
    assert sum(counts) <= stored() - before


def test_prometheus_and_promtool_read_the_metrics(busy, tmp_path):
    reply = busy.tcp.get("/metrics")
    subprocess.run(["promtool", "check", "metrics"], input=reply.body, check=True)
    for name in ["cpu_seconds_total", "samples_lost_total", "coverage_unnamed_ratio",
                 "storage_bytes"]:
        assert f"\nprofd_{name} " in reply.text
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [{
        "job_name": "profd", "scrape_interval": "1s",
        "authorization": {"credentials_file": str(busy.state / "token")},
        "static_configs": [{"targets": [f"127.0.0.1:{busy.port}"]}]}]}))
    address = f"127.0.0.1:{free_port()}"

    def stored():
        with contextlib.suppress(ConnectionError, ValueError):
            return Client(f"http://{address}").get(
                "query", query='profd_unit_cpus{unit="spin.service"} > 0').json["data"]["result"]
    with subprocess.Popen(["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                           f"--web.listen-address={address}", "--log.level=error",
                           "--scrape.discovery-reload-interval=100ms"],
                          cwd=tmp_path) as prometheus:
        try:
            wait_for(stored, "Prometheus to store a scrape", timeout=60)
        finally:
            prometheus.kill()


def test_an_idle_server_sleeps(start_daemon):
    daemon = start_daemon()
    assert Client(daemon.url, daemon.token).get("top").status == 200
    pid = server_pid(daemon)

    def slept():
        before = process_status(pid, "voluntary_ctxt_switches")
        time.sleep(1.5)
        return process_status(pid, "voluntary_ctxt_switches") == before
    wait_for(slept, "the server to stay asleep", timeout=5)
    assert process_status(pid, "Seccomp") == 2 and process_status(pid, "CapEff") == 0


def test_a_taken_port_stops_nothing_and_is_tried_again(start_daemon):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        daemon = start_daemon(listen=address)
        status = daemon.json("status")
        assert status["state"] == "sampling" and "in use" in status["http"]["error"]
        assert "in use" in daemon.log.read_text()
        assert "in use" in daemon.ctl("web", check=False).stderr
    wait_for(lambda: "url" in daemon.json("status")["http"], "the port")
    assert Client(f"http://{address}").get("/healthz").status == 200


def test_plain_http_beyond_loopback_is_refused(cgroup, tmp_path):
    # An address kept for documentation, in a network namespace with no interface: nothing can be
    # bound even if the check is broken.
    daemon = Daemon(tmp_path, cgroup, listen="192.0.2.1:7763")
    done = subprocess.run(["unshare", "--net", *daemon.command()], capture_output=True, text=True,
                          timeout=30)
    assert done.returncode != 0 and "allow-plain-http" in done.stderr


def test_tls_and_a_shared_token(start_daemon, tmp_path):
    cert, key, token = tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "token"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-keyout", key, "-out", cert, "-subj",
                    "/CN=profd", "-addext", "subjectAltName=IP:127.0.0.1"],
                   check=True, capture_output=True)
    token.write_bytes(b"\xef\xbb\xbfshared secret\r\n\r\n")
    daemon = start_daemon(tls_cert=cert, tls_key=key, token_file=token)
    url = daemon.url.replace("http", "https")
    client = Client(url, "shared secret", ssl.create_default_context(cafile=cert))
    assert client.get("status").json["http"]["url"] == url
    assert b"</html>" in client.get("export", format="html").body
    with pytest.raises(OSError):
        Client(daemon.url).get("/healthz")
    with pytest.raises(AssertionError, match="tls-cert and tls-key"):
        start_daemon(tls_cert=cert, tls_key=token)

    good_key = key.read_text()
    for content, expected in [("half written", "error"), (good_key, "url")]:
        key.write_text(content)
        daemon.ctl("reload")
        wait_for(lambda: expected in daemon.json("status")["http"], "the reload")
    assert client.get("/healthz").status == 200


def test_a_query_is_stopped_at_its_limits(start_daemon):
    daemon = start_daemon(query_timeout="1s", query_memory="64M")
    client = Client(daemon.url, daemon.token)
    slow = client.get("sql", query=ENDLESS + "select count(*) from n")
    assert slow.status == 503 and "query-timeout" in slow.json["error"]
    large = client.get("sql", query=ENDLESS + "select hex(zeroblob(200000)) from n")
    assert large.status == 503, large.text
    assert client.get("top").status == 200
