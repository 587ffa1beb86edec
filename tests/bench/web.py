"""The page against speedscope on a 100,000-node profile, and the server under 200 clients."""
import argparse
import contextlib
import functools
import http.server
import os
import random
import re
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from browser import Browser
from harness import SOURCE, Cgroup, Daemon, profctl, wait_for, WORKLOADS
from web_harness import Client, import_stacks, process_status, serve_file, server_pid

SPEEDSCOPE = SOURCE / "node_modules" / "speedscope" / "dist" / "release"

# Both pages label frames on a 2D canvas, so the same probe times both: `opened` is the end of the
# frame in which a function's name was first drawn, and `drawn` the end of the last such frame.
# Only the graph is timed: profd's page fills its side panel in the frame after.
PROBE = """
window.probe = {opened: 0, drawn: 0, input: 0};
const afterPaint = (note) => requestAnimationFrame(() => setTimeout(note));
const fillText = CanvasRenderingContext2D.prototype.fillText;
let pending = false;
CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
  if (!pending && text.startsWith("fn")) {
    pending = true;
    afterPaint(() => {
      pending = false;
      probe.drawn = performance.now();
      probe.opened ||= probe.drawn;
    });
  }
  return fillText.call(this, text, ...rest);
};
addEventListener("mouseup", (event) => (probe.input = event.timeStamp), true);
"""


def make_stacks(n_nodes):
    """A tree shaped like a large program's: a few heavy paths and a long tail."""
    chance = random.Random(5)
    paths, seen = [f"app;fn_main;fn_part_{part}" for part in range(4)], set()
    while len(paths) < n_nodes:
        parent = paths[int(len(paths) * chance.random() ** (0.4 if len(paths) % 8 else 4))]
        path = f"{parent};fn_{int(20000 * chance.random() ** 2)}_of_module"
        if path not in seen and path.count(";") < 60:
            seen.add(path)
            paths.append(path)
    return {path: int(chance.paretovariate(1.3)) / 60000 for path in paths}


@contextlib.contextmanager
def serve_directory(directory):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass
    handler = functools.partial(Quiet, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def settled_probe(browser):
    last = None
    while (probe := browser.execute_script("return probe")) != last or not probe["opened"]:
        last = probe
        time.sleep(0.7)
    return probe


def time_page(browser, url, canvas, y, clicks):
    """Milliseconds from navigation to the first graph, and from a click to the zoomed one."""
    browser.get("about:blank")
    browser.get(url)
    wait_for(lambda: browser.execute_script("return probe.opened"), "the graph", timeout=120)
    opened = settled_probe(browser)["opened"]
    at = browser.point(canvas, 0.1, y)
    browser.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": "mouseMoved", **at})
    settled_probe(browser)
    for count in range(1, clicks + 1):
        for kind in "mousePressed", "mouseReleased":
            browser.execute_cdp_cmd("Input.dispatchMouseEvent",
                                    {"type": kind, "button": "left", "clickCount": count, **at})
    probe = settled_probe(browser)
    assert probe["drawn"] > probe["input"], "the click drew nothing"
    return opened, probe["drawn"] - probe["input"]


def compare_pages(directory, n_nodes, rounds):
    if not SPEEDSCOPE.exists():
        subprocess.run(["npm", "ci"], cwd=SOURCE, check=True, stdout=subprocess.DEVNULL)
    db, site = directory / "large.db", directory / "site"
    import_stacks(db, int(time.time()) // 60 * 60 - 120, 60, make_stacks(n_nodes))
    site.mkdir()
    (site / "speedscope").symlink_to(SPEEDSCOPE)
    profctl("--db", db, "export", "--format", "speedscope", "-o", site / "large.json")
    profctl("--db", db, "flame", "-o", site / "large.html")
    with serve_file(db) as (link, _), serve_directory(site) as files, \
            Browser(directory, "--enable-unsafe-swiftshader") as browser:
        browser.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", {"source": PROBE})
        browser.visit(link)
        pages = {
            "served": (link.split("?")[0], "#flame", 70, 1),
            "saved": (f"{files}/large.html", "#flame", 70, 1),
            "speedscope": (f"{files}/speedscope/index.html#profileURL={files}/large.json"
                           "&view=left-heavy", "canvas", 200, 2),
        }
        times = {name: [time_page(browser, *page) for _ in range(rounds)]
                 for name, page in pages.items()}
    median = {name: [statistics.median(column) for column in zip(*runs)]
              for name, runs in times.items()}
    for column, action in enumerate(["open", "zoom"]):
        theirs = median["speedscope"][column]
        yield f"speedscope: {action} {n_nodes:,} nodes", f"{theirs:.0f} ms", ""
        for name in "served", "saved":
            ours = median[name][column]
            yield (f"{name} page: {action}", f"{ours:.0f} ms, {theirs / ours:.1f} times as fast",
                   "at least 2 times")


def stall_clients(daemon, crowd, count):
    """Half never finish their request, and half never read their replies."""
    request = (f"GET /api/v1/flame?format=html HTTP/1.1\r\nHost: localhost\r\n"
               f"Authorization: Bearer {daemon.token}\r\n\r\n").encode()
    for number in range(count):
        client = crowd.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.connect(("127.0.0.1", daemon.port))
        client.sendall(request[:40] if number % 2 else request * 20)


def held_kib(pid):
    """By the server, its children, and the replies that wait in memory."""
    total = 0
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    for process in [pid, *children]:
        with contextlib.suppress(OSError, TypeError):
            total += process_status(process, "RssAnon")
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            total += fd.stat().st_size // 1024 if "memfd" in os.readlink(fd) else 0
    return total


def load_server(directory, seconds):
    with Cgroup() as group, Daemon(directory / "daemon", group, frequency=99) as daemon:
        pid, client = server_pid(daemon), Client(daemon.url, daemon.token)
        yield "idle server: anonymous memory", f"{held_kib(pid)} KiB", "under 1,536 KiB"
        group.start(WORKLOADS / "mixed-load", seconds + 60, "python")
        wait_for(lambda: client.get("top").json["samples"] > 100, "samples")
        latencies = []
        for _ in range(50):
            began = time.perf_counter()
            client.get("top")
            latencies.append(time.perf_counter() - began)
        yield "one client: `top`, median", f"{1000 * statistics.median(latencies):.1f} ms", ""
        peak = 0
        with contextlib.ExitStack() as crowd:
            stall_clients(daemon, crowd, 50)
            wrk = subprocess.Popen(
                ["wrk", "-t1", "-c150", f"-d{seconds}s", "--timeout", "30s", "-H",
                 f"Authorization: Bearer {daemon.token}", f"{daemon.url}/api/v1/top"],
                stdout=subprocess.PIPE, text=True)
            while wrk.poll() is None:
                peak = max(peak, held_kib(pid))
                time.sleep(0.2)
            report = wrk.stdout.read()
        refused = re.search(r"Non-2xx.*: (\d+)", report)
        yield ("200 clients, 50 stalled: queries a second",
               re.search(r"Requests/sec:\s*(\d+)", report)[1], "")
        yield "200 clients: refused", refused[1] if refused else "0", ""
        yield "200 clients: samples lost", str(client.get("status").json["counters"]["lost"]), "0"
        yield "200 clients: peak memory, with children and replies", f"{peak:,} KiB", "bounded"
        time.sleep(2)
        yield "afterwards: anonymous memory", f"{held_kib(pid)} KiB", "under 1,536 KiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run, to see that it works")
    quick = parser.parse_args().quick
    print("| Measure | Result | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for rows in (compare_pages(Path(directory), 100000, 1 if quick else 5),
                     load_server(Path(directory), 3 if quick else 20)):
            for row in rows:
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
