"""Running programs, and waiting for them."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
GATEWAY = os.environ["A2A_GATEWAY"]
PATIENCE_SECONDS = 30


def run(*command: str | Path, stdin: str = "", env: dict[str, str] | None = None) -> str:
    """Both outputs of a command that must succeed."""
    done = subprocess.run(
        command, input=stdin, env=os.environ | (env or {}), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def running(log: Path, *command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    """Its temporary files go beside the log, and it exports no trace."""
    env = {"PATH": os.environ["PATH"], "TMPDIR": str(log.parent)}
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=env) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.2)
    return found
