import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def webhook(statuses=()):
    """A URL on loopback, and the messages that it accepted. It first answers with `statuses`."""
    messages, refusals = [], list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            messages.extend([] if refusals else [message])
            self.send_response(refusals.pop(0) if refusals else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/private-path", messages
        finally:
            server.shutdown()
