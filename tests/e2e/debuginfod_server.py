"""A debuginfod server on loopback that serves, garbles or withholds what a test tells it to."""
import http.server
import threading

HANG = object()


class DebuginfodServer:
    """`files` maps build IDs to bytes or to HANG. `asked` lists the build IDs of all requests."""

    def __init__(self, files):
        self.asked = asked = []
        self.closing = closing = threading.Event()

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                _, kind, identity, part = self.path.split("/")
                asked.append(identity)
                contents = files.get(identity) if (kind, part) == ("buildid", "debuginfo") else None
                if contents is HANG:
                    closing.wait()
                    return
                self.send_response(404 if contents is None else 200)
                self.end_headers()
                self.wfile.write(contents or b"")

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()
