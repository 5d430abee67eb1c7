"""The suite's end of the line protocol that drivers/serve.py describes."""

import itertools
import json
import queue
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from .model import Json
from .processes import PATIENCE, TOOLS, Processes, python

COMMANDS = {
    "py03": python("py03", "drivers/sdk03.py"),
    "py1": python("py1", "drivers/sdk1.py"),
    "js": ["node", TOOLS / "js" / "driver.js"],
    "intugle": python("suite", "drivers/intugle.py"),
}


@dataclass
class ClientError(Exception):
    """What a client raised. `code` is the JSON-RPC code of its type, over any binding."""

    type: str
    message: str
    code: int | None

    def __str__(self) -> str:
        return f"{self.type} ({self.code}): {self.message}"


class Driver:
    def __init__(self, processes: Processes, name: str) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = processes.start(f"driver-{name}", COMMANDS[name], **pipes)
        self.ids = itertools.count()
        self.calls: dict[int, queue.SimpleQueue[Json]] = {}
        self.writing = threading.Lock()
        threading.Thread(target=self.deliver, daemon=True).start()

    def deliver(self) -> None:
        for line in map(json.loads, self.process.stdout):
            self.calls[line["id"]].put(line)

    def call(self, **call: object) -> Iterator[Json]:
        """Starts the call at once; its values wait until they are read."""
        assert self.process.poll() is None, "the driver has ended; see its log"
        with self.writing:
            call_id = next(self.ids)
            lines = self.calls[call_id] = queue.SimpleQueue()
            print(json.dumps({"id": call_id, **call}), file=self.process.stdin, flush=True)

        def values() -> Iterator[Json]:
            try:
                while "value" in (line := lines.get(timeout=PATIENCE)):
                    # pytest shows this beside a failure, but cannot tell other threads apart.
                    if threading.current_thread() is threading.main_thread():
                        print(call["op"], "<-", line["value"])
                    yield line["value"]
            except queue.Empty:
                raise TimeoutError(f"no answer to {call['op']} {call['params']}") from None
            if "error" in line:
                raise ClientError(**line["error"])

        return values()
