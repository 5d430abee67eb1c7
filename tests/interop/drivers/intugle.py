"""A client that knows only Intugle's API reference: its card, `message/send` and `task/cancel`."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator

import httpx
from serve import Call, Json, serve

HTTP = httpx.AsyncClient()


class RpcError(Exception):
    def __init__(self, error: Json) -> None:
        super().__init__(error["message"])
        self.code: int = error["code"]


def checked(reply: Json) -> Json:
    if "error" in reply:
        raise RpcError(reply["error"])
    return reply


def request(call: Call, method: str, accept: str) -> Json:
    return {
        "url": f"{call.url}/a2a/",
        "headers": {"Authorization": f"Bearer {call.token}", "Accept": accept},
        "json": {"jsonrpc": "2.0", "method": method, "params": call.params, "id": uuid.uuid4().hex},
    }


async def perform(call: Call) -> AsyncIterator[Json]:
    match call.op:
        case "card":
            response = await HTTP.get(f"{call.url}/.well-known/agent-card.json")
            yield response.raise_for_status().json()
        case "cancel":
            response = await HTTP.post(**request(call, "task/cancel", "application/json"))
            yield checked(response.raise_for_status().json())["result"]
        case "stream":
            send = request(call, "message/send", "text/event-stream")
            async with HTTP.stream("POST", **send) as response:
                response.raise_for_status()
                if not response.headers["content-type"].startswith("text/event-stream"):
                    reply = checked(json.loads(await response.aread()))
                    raise ValueError(f"expected a stream, got {reply}")
                async for line in response.aiter_lines():
                    if line.startswith("data: "):
                        yield checked(json.loads(line.removeprefix("data: ")))
        case _:
            raise NotImplementedError(call.op)


def error_code(error: Exception) -> int | None:
    return error.code if isinstance(error, RpcError) else None


if __name__ == "__main__":
    asyncio.run(serve(perform, error_code))
