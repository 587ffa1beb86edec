"""An HTTP client, `profctl web --db` and a browser, for the web tests and benchmark."""
import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import urllib.parse
from collections import namedtuple

from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from harness import BUILD, profctl, wait_for


class Reply(namedtuple("Reply", "status headers body")):
    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    """Calls a server at a URL, or on a Unix socket."""

    def __init__(self, where, token=None, tls=None):
        self.where, self.token, self.tls = str(where), token, tls

    def connect(self):
        address = urllib.parse.urlsplit(self.where).netloc
        if self.tls:
            return http.client.HTTPSConnection(address, timeout=90, context=self.tls)
        connection = http.client.HTTPConnection(address or "localhost", timeout=90)
        if not address:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self.where)
        return connection

    def send(self, method, path, headers=None, body=None, **parameters):
        """Returns the connection, with its reply still to be read."""
        query = urllib.parse.urlencode(
            {name.replace("_", "-"): value for name, value in parameters.items()}, doseq=True)
        bearer = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection = self.connect()
        connection.request(method, (path if path.startswith("/") else f"/api/v1/{path}")
                           + (query and "?" + query), body, {**bearer, **(headers or {})})
        return connection

    def get(self, path, **options):
        return receive(self.send("GET", path, **options))

    def post(self, path, **options):
        return receive(self.send("POST", path, **options))


def receive(connection):
    with contextlib.closing(connection):
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())


def log_in(link):
    """A client with the session that the link gives."""
    url, code = link.split("/?login=")
    page = Client(url).get("/", login=code)
    assert page.status == 200
    return Client(url, re.search(r'"session":"([^"]+)"', page.text)[1])


@contextlib.contextmanager
def serve_file(db):
    """Yields the login link, and profctl's process."""
    with subprocess.Popen([BUILD / "profctl", "web", "--db", db], text=True,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as process:
        try:
            link = process.stdout.readline().strip()
            assert link, process.stderr.read()
            yield link, process
        finally:
            process.terminate()
        log = process.stderr.read()
        assert process.wait() == 0 and "Sanitizer" not in log and "runtime error" not in log, log


def import_stacks(db, start, seconds, stacks):
    """Adds {folded stack: CPUs used} to a database, at 1,000 samples a second."""
    lines = "".join(f"{stack} {round(cpus * seconds * 1000)}\n" for stack, cpus in stacks.items())
    folded = db.with_suffix(".folded")
    folded.write_text(lines)
    profctl("--db", db, "import", "--at", f"@{start}", "--duration", f"{seconds}s", "-F", 1000,
            folded)


def server_pid(daemon):
    def find():
        for pid in daemon.pids():
            with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline") as arguments:
                if arguments.read().startswith("profd-server"):
                    return pid
    return wait_for(find, "the server")


def process_status(pid, key):
    with open(f"/proc/{pid}/status") as status:
        return int(re.search(rf"^{key}:\s*(\d+)", status.read(), re.M)[1])


class Browser(webdriver.Chrome):
    """Headless Chromium that can reach nothing but loopback."""

    def __init__(self, directory, *arguments):
        options = webdriver.ChromeOptions()
        for argument in ["--headless=new", "--no-sandbox", "--disable-gpu", "--no-proxy-server",
                         "--disable-dev-shm-usage", "--disable-background-networking",
                         "--disable-component-update", f"--user-data-dir={directory}/chromium",
                         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *arguments]:
            options.add_argument(argument)
        options.add_experimental_option("prefs", {"download.default_directory": str(directory)})
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        service = Service(shutil.which("chromedriver"), env={**os.environ, "TZ": "UTC"})
        super().__init__(service=service, options=options)
        self.directory = directory
        self.resize(1400, 900)

    def resize(self, width, height):
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": width, "height": height, "deviceScaleFactor": 1, "mobile": False})

    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Of the matching elements that can be seen."""
        return self.execute_script("return [...document.querySelectorAll(arguments[0])]"
                                   ".filter(e => e.checkVisibility()).map(e => e.textContent)",
                                   selector)

    def await_text(self, selector, text):
        wait_for(lambda: any(text in found for found in self.texts(selector)),
                 f"{text!r} in {selector}")

    def settle(self):
        wait_for(lambda: not self.texts("[aria-busy=true]"), "the page's answers")

    def visit(self, url):
        """Loads the page afresh, even if only the fragment differs."""
        self.get("about:blank")
        self.get(url)
        self.settle()

    def view(self):
        return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.current_url).fragment))

    def point(self, selector, share, y):
        """The mouse, at a share of an element's width and at `y` pixels below its top."""
        box = self.execute_script("return arguments[0].getBoundingClientRect()", self.one(selector))
        return {"x": box["left"] + share * box["width"], "y": box["top"] + y}

    def drag(self, start, end=None, shift=False):
        for kind, at in [("mouseMoved", start), ("mousePressed", start),
                         ("mouseMoved", end or start), ("mouseReleased", end or start)]:
            self.execute_cdp_cmd("Input.dispatchMouseEvent", {
                "type": kind, "button": "left", "clickCount": 1, "modifiers": 8 * shift, **at})
        self.settle()

    def press(self, *keys):
        webdriver.ActionChains(self).send_keys(*keys).perform()
        self.settle()

    def complaints(self):
        """The console's errors since the last call, other than refusals by the server."""
        return [entry["message"] for entry in self.get_log("browser")
                if entry["level"] == "SEVERE" and entry["source"] != "network"]
