import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from demo import Demo
from processes import GATEWAY, running


@pytest.fixture
def demo(tmp_path):
    log = tmp_path / "demo.log"
    with running(log, GATEWAY, "demo", "--listen", "127.0.0.1:0") as process:
        demo = Demo(process, log)
        with demo.client:
            yield demo


@pytest.fixture
def serve_json():
    """Starts a server that answers every request with one document, and gives its URL."""
    servers = []

    def start(document):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(document).encode())

            do_POST = do_GET

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
