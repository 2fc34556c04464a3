"""A download server and a chat server on the loopback interface."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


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

    with _running(Handler) as address:
        yield address, requests


@contextmanager
def chatting(answer):
    """Speaks OpenAI's protocol. For each request, `answer` gives a text, one with why it ended, or an error status."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request | {"authorization": self.headers["Authorization"]})
            said, status = answer(request), 200
            if isinstance(said, int):
                status, body = said, {"error": {"message": f"refused with {self.headers['Authorization']}"}}
            else:
                text, reason = (said, "stop") if isinstance(said, str) else said
                chances = {"content": [{"token": "a", "logprob": math.log(each)} for each in (1, 0.25)]}
                body = {"choices": [{"message": {"content": text}, "finish_reason": reason, "logprobs": chances}]}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with _running(Handler) as address:
        yield f"{address}/v1", requests


@contextmanager
def _running(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
