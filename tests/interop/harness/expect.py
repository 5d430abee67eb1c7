"""Expectations that several tests share."""

import contextlib
from collections.abc import Iterator

import pytest

from .client import Client
from .driver import ClientError
from .model import Data, File, Part, Task, Text
from .processes import eventually

TASK_NOT_FOUND = -32001
TASK_NOT_CANCELABLE = -32002
PUSH_NOT_SUPPORTED = -32003
UNSUPPORTED_OPERATION = -32004
CONTENT_TYPE_NOT_SUPPORTED = -32005
EXTENDED_CARD_NOT_CONFIGURED = -32007
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

CHUNKS = ["c0 ", "c1 ", "c2 ", "c3 ", "c4 "]
WHOLE = "".join(CHUNKS)
LINK = File("report.pdf", "application/pdf", url="https://files.invalid/report.pdf")
INLINE = File("a.bin", "application/octet-stream", content=b"\x00\xfb\xff\xfehello")
DATA = Data({"snake_key": 1, "camelKey": {"taskId": "keep", "state": "input_required"}})


@contextlib.contextmanager
def refused(*codes: int) -> Iterator[None]:
    """The client raises its own error type for one of these JSON-RPC codes."""
    with pytest.raises(ClientError) as raised:
        yield
    assert raised.value.code in codes, raised.value


def assert_internal_error(client: Client, error: ClientError) -> None:
    if client.kind.binding == "JSONRPC":
        assert error.code == INTERNAL_ERROR, error
    else:
        # These bindings pick a type by the ErrorInfo reason, and A2A defines none for this cause.
        assert error.type in ("InternalError", "A2AClientError", "A2AError"), error
        assert "Network communication error" not in error.message


def question(says: list[Part]) -> str:
    """Intugle asks with a form, and everyone else with text."""
    [part] = says
    return part.text if isinstance(part, Text) else part.value["msg"]


def reaches(client: Client, task_id: str, state: str) -> Task:
    def there() -> Task | None:
        task = client.get(task_id)
        return task if task.state == state else None

    return eventually(there, f"the task to be {state}")
