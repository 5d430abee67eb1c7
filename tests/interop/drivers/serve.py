"""The line protocol between the suite and a Python driver.

Each line on standard input is one call, `{id, op, url, token, binding, params}`, and calls run
concurrently. A call is answered by any number of `{id, value}` lines, then by `{id, end}` or
`{id, error}`. Params and values are JSON in the dialect of the driver's own client.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    id: int
    op: str
    url: str
    token: str
    binding: str
    params: Json


async def serve(
    perform: Callable[[Call], AsyncIterator[Json]],
    error_code: Callable[[Exception], int | None],
) -> None:
    def write(call: Call, **line: object) -> None:
        print(json.dumps({"id": call.id, **line}), flush=True)

    async def answer(call: Call) -> None:
        try:
            async for value in perform(call):
                write(call, value=value)
        except Exception as error:
            raised = {"type": type(error).__name__, "message": str(error)}
            write(call, error={**raised, "code": error_code(error)})
        else:
            write(call, end=True)

    async with asyncio.TaskGroup() as calls:
        while line := await asyncio.to_thread(sys.stdin.readline):
            calls.create_task(answer(Call(**json.loads(line))))
