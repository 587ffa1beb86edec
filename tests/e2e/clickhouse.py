"""ClickHouse servers on loopback, and a proxy to stand between one and a host."""
import contextlib
import http.server
import json
import shutil
import socket
import ssl
import subprocess
import threading
import urllib.error
import urllib.request
from pathlib import Path

from harness import free_port, profctl, wait_for

PROGRAM = shutil.which("clickhouse-server", path="/usr/sbin:/usr/bin")
ZOOKEEPER = Path("/usr/share/java/zookeeper.jar")
USERS = """<yandex>
<profiles>
  <default/>
  <pusher><allow_ddl>0</allow_ddl></pusher>
  <reader><readonly>2</readonly></reader>
</profiles>
<users>%s</users>
<quotas><default/></quotas>
</yandex>""" % "".join(
    f"<{name}><password>{password}</password><networks><ip>127.0.0.1</ip></networks>"
    f"<profile>{name}</profile><quota>default</quota></{name}>"
    for name, password in [("default", ""), ("pusher", "s3cret-push"), ("reader", "s3cret-read")])
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url, body, headers=None):
    try:
        with _direct.open(urllib.request.Request(url, body, headers or {}), timeout=300) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


class Node:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir()
        self.http_port, self.port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.process = None

    def configure(self, extra):
        (self.directory / "users.xml").write_text(USERS)
        (self.directory / "config.xml").write_text(f"""<yandex>
<logger><level>warning</level><log>{self.directory}/log</log></logger>
<listen_host>127.0.0.1</listen_host>
<http_port>{self.http_port}</http_port><tcp_port>{self.port}</tcp_port>
<path>{self.directory}/data/</path><tmp_path>{self.directory}/tmp/</tmp_path>
<users_config>users.xml</users_config><mark_cache_size>5368709120</mark_cache_size>
{extra}</yandex>""")

    def launch(self):
        self.process = subprocess.Popen([PROGRAM, f"--config-file={self.directory}/config.xml"],
                                        cwd=self.directory, stdout=subprocess.DEVNULL,
                                        stderr=subprocess.DEVNULL)

    def await_ready(self):
        def answers():
            assert self.process.poll() is None, (self.directory / "log").read_text()
            with contextlib.suppress(OSError):
                return self.sql("SELECT 1")
        wait_for(answers, "ClickHouse")

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def sql(self, statement):
        status, body = post(self.url, statement.encode())
        assert status == 200, body
        return body.decode(errors="replace").strip()


@contextlib.contextmanager
def cluster(directory, n_nodes=2, zookeeper=None):
    """Shards of the cluster "main"; with a ZooKeeper's port, replicas of one shard."""
    nodes = [Node(Path(directory) / f"node{i}") for i in range(n_nodes)]
    replicas = [f"<replica><host>127.0.0.1</host><port>{node.port}</port></replica>"
                for node in nodes]
    shards = ["<internal_replication>true</internal_replication>" + "".join(replicas)
              ] if zookeeper else replicas
    layout = "".join(f"<shard>{shard}</shard>" for shard in shards)
    try:
        for i, node in enumerate(nodes):
            node.configure(f"<remote_servers><main>{layout}</main></remote_servers>" + (f"""
<zookeeper><node><host>127.0.0.1</host><port>{zookeeper}</port></node></zookeeper>
<distributed_ddl><path>/ddl</path></distributed_ddl>
<interserver_http_host>127.0.0.1</interserver_http_host>
<interserver_http_port>{free_port()}</interserver_http_port>
<macros><shard>1</shard><replica>r{i}</replica></macros>""" if zookeeper else ""))
            node.launch()
        for node in nodes:
            node.await_ready()
        yield nodes
    finally:
        for node in nodes:
            node.kill()


class Fleet:
    """profctl --fleet."""

    def __init__(self, url, database="profd", *options):
        self.url = f"{url}/?database={database}"
        self.options = options

    def ctl(self, *args, **options):
        return profctl("--fleet", self.url, *self.options, *args, **options)

    def json(self, *args):
        return json.loads(self.ctl(*args, "--format", "json").stdout)


@contextlib.contextmanager
def http_server(answer, certificate=None):
    """Gives a URL. answer(path, headers, body) gives (status, body), or None to hang up."""
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if reply := answer(self.path, self.headers, body):
                with contextlib.suppress(OSError):
                    self.send_response(reply[0])
                    self.send_header("Content-Length", len(reply[1]))
                    self.end_headers()
                    self.wfile.write(reply[1])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def forward(node, path, headers, body):
    kept = {name: headers[name] for name in ("Authorization", "Content-Encoding", "Content-Type")
            if name in headers}
    try:
        return post(node.url + path, body, kept)
    except OSError:
        return None


@contextlib.contextmanager
def zookeeper(directory):
    """Gives its port."""
    port, config = free_port(), Path(directory) / "zoo.cfg"
    config.write_text(f"dataDir={directory}/zookeeper\nclientPort={port}\ntickTime=2000\n"
                      "clientPortAddress=127.0.0.1\nadmin.enableServer=false\nforceSync=no\n")
    command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", ZOOKEEPER,
               "org.apache.zookeeper.server.ZooKeeperServerMain", config]

    def serves():
        assert server.poll() is None, "ZooKeeper ended"
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 2) as peer:
            peer.sendall(b"srvr")
            return b"version" in peer.recv(100)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(serves, "ZooKeeper", timeout=60)
            yield port
        finally:
            server.kill()
