"""A webhook receiver on loopback."""

import json
import threading
import uuid
from collections import defaultdict
from email.message import Message as Headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .model import Json, Webhook


class Receiver(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received: dict[str, list[tuple[Headers, Json]]] = defaultdict(list)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def new_webhook(self) -> Webhook:
        url = f"{self.url}/{uuid.uuid4().hex}"
        return Webhook("hook", url, token="hook-token", bearer="hook-secret")


class Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received[self.server.url + self.path].append((self.headers, body))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass
