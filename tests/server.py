"""A download server on the loopback interface."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def serving(files, cut_once_at=None, ranges=True):
    """Yields the address and the (name, first byte) of each request. Can drop one connection part-way."""
    requests, cuts = [], [cut_once_at] * bool(cut_once_at)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/")
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if ranges else 0
            requests.append((name, start))
            if name not in files:
                return self.send_error(404)
            body = files[name][start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: cuts.pop()] if cuts and len(body) > cuts[0] else body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
