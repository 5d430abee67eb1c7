"""Child processes on loopback, with their output in target/interop/logs."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

SUITE = Path(__file__).parents[1]
TOOLS = SUITE.parents[1] / "target" / "interop"
LOGS = TOOLS / "logs"
PATIENCE = 30
"""Seconds to wait for anything, so that a hang fails one test and not the run."""

T = TypeVar("T")


def python(environment: str, script: str) -> list[object]:
    return [TOOLS / environment / "bin" / "python", SUITE / script]


def eventually(check: Callable[[], T], what: str, patience: float = PATIENCE) -> T:
    deadline = time.monotonic() + patience
    while not (found := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


class Processes(contextlib.ExitStack):
    """Ends all that it started."""

    def __init__(self, ca_file: Path) -> None:
        super().__init__()
        direct = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self.env = direct | {"SSL_CERT_FILE": str(ca_file), "NODE_EXTRA_CA_CERTS": str(ca_file)}
        self.starting: list[tuple[str, subprocess.Popen, int]] = []
        self.ports: set[int] = set()
        LOGS.mkdir(parents=True, exist_ok=True)

    def free_port(self) -> int:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port in self.ports:
            return self.free_port()
        self.ports.add(port)
        return port

    def start(self, name: str, command: list[object], **pipes: int) -> subprocess.Popen:
        with (LOGS / f"{name}.log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | pipes
            process = subprocess.Popen(list(map(str, command)), env=self.env, text=True, **streams)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start_server(self, name: str, command: list[object], port: int) -> None:
        self.starting.append((name, self.start(name, command), port))

    def wait_for_servers(self) -> None:
        while self.starting:
            self.wait_for(*self.starting.pop())

    def wait_for(self, name: str, process: subprocess.Popen, port: int) -> None:
        def listens() -> bool:
            assert process.poll() is None, f"{name} ended: {(LOGS / f'{name}.log').read_text()}"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        eventually(listens, f"{name} to listen", patience=120)
