"""`a2a-gateway demo`, and a light load on it."""

import math
import random
import re
import ssl
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from processes import eventually

AGENTS = ["modern", "classic", "star", "intugle", "everyone"]
TEXTS = {"echo hi": 70, "chunks": 20, "slow": 3, "hello": 6, "crash": 0.5}
DIALECTS = {"1.0": 6, "0.3": 3, "intugle": 1}


def request(dialect: str, text: str, streams: bool = False) -> dict:
    name = str(uuid.uuid4())
    if dialect == "1.0":
        method = "SendStreamingMessage" if streams else "SendMessage"
        message = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": text}]}
    elif dialect == "0.3":
        method = "message/stream" if streams else "message/send"
        message = {"messageId": name, "role": "user", "parts": [{"kind": "text", "text": text}]}
    else:
        method = "message/send"
        message = {"message_id": name, "role": "user", "parts": [{"text": text}]}
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}


class Demo:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        def printed(pattern: str) -> str:
            return eventually(f"it prints {pattern}", lambda: re.search(pattern, log.read_text()))[
                1
            ]

        self.process = process
        self.admin = printed(r"status page at (\S+)\n")
        self.config = Path(printed(r"configuration is (\S+\.toml)"))
        self.client = httpx.Client(
            base_url=printed(r"is at (https://\S+),"),
            headers={"Authorization": printed(r"(Bearer [^']+)'")},
            verify=ssl.create_default_context(cafile=self.config.with_name("cert.pem")),
            trust_env=False,
            timeout=30,
        )

    def read(self, path: str) -> httpx.Response:
        return httpx.get(self.admin + path, trust_env=False)

    def call(self, agent: str, body: dict) -> httpx.Response:
        return self.client.post(f"/agents/{agent}", json=body)

    def reconfigure(self, more: str) -> None:
        self.config.write_text(f"{self.config.read_text()}\n{more}\n")

    @contextmanager
    def under_load(self) -> Iterator[None]:
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            callers = [pool.submit(self._keep_calling, seed, stop) for seed in range(5)]
            try:
                yield
            finally:
                stop.set()
        for caller in callers:
            caller.result()

    def _keep_calling(self, seed: int, stop: threading.Event) -> None:
        dice = random.Random(seed)
        while not stop.wait(0.1 + 0.06 * math.sin(time.monotonic() / 6)):
            dialect, text = (dice.choices([*it], [*it.values()])[0] for it in (DIALECTS, TEXTS))
            agent = dice.choice(AGENTS) if dice.random() > 0.01 else "nobody"
            # "crash" breaks its stream.
            with suppress(httpx.RemoteProtocolError, httpx.ReadError):
                self.call(agent, request(dialect, text, text == "slow" or dice.random() < 0.5))
