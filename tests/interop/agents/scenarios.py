"""What an SDK agent does with a message. The words are those of the built-in sample agents."""

import argparse
import asyncio
from typing import Any, Protocol

LINK = {
    "url": "https://files.invalid/report.pdf",
    "name": "report.pdf",
    "media_type": "application/pdf",
}
INLINE = {
    "content": b"\x00\xfb\xff\xfehello",
    "name": "a.bin",
    "media_type": "application/octet-stream",
}
DATA = {"snake_key": 1, "camelKey": {"taskId": "keep", "state": "input_required"}}


class Turn(Protocol):
    """One message and its task, in the types of one SDK."""

    text: str
    parts: list[Any]
    is_answer: bool
    updater: Any

    def text_part(self, text: str) -> object: ...

    def file_parts(self) -> list[Any]: ...

    async def reply(self, text: str) -> None: ...

    async def open_task(self) -> None: ...


async def play(turn: Turn) -> None:
    word, _, rest = ("answer", "", turn.text) if turn.is_answer else turn.text.partition(" ")
    if word == "reply":
        await turn.reply("direct reply")
        return

    task = turn.updater

    def message(text: str) -> object:
        return task.new_agent_message([turn.text_part(text)])

    async def output(name: str, parts: list[Any], append: bool = False, last: bool = True) -> None:
        await task.add_artifact(parts, artifact_id=name, name=name, append=append, last_chunk=last)

    if not turn.is_answer:
        await turn.open_task()
    await task.start_work()
    match word:
        case "ask":
            await task.requires_input(message("which colour?"))
            return
        case "fail":
            await task.failed(message("failed on purpose"))
            return
        case "crash":
            # Lets the opening events reach the client first.
            await asyncio.sleep(0.2)
            raise RuntimeError("crashed on purpose")
        case "answer":
            await output("answer", [turn.text_part(f"answer: {rest}")])
        case "chunks" | "slow":
            for index in range(5):
                await asyncio.sleep(0.3 if word == "slow" else 0)
                await output("out", [turn.text_part(f"c{index} ")], index > 0, index == 4)
        case "wait":
            await asyncio.Event().wait()
        case "silent":
            await asyncio.sleep(10)
            await output("out", [turn.text_part("done")])
        case "file":
            await output("files", turn.file_parts())
        case "mirror":
            await output("mirror", turn.parts)
        case "echo":
            await output("echo", [turn.text_part(rest)])
        case _:
            raise ValueError(f"no scenario is called {word!r}")
    await task.complete()


def options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--plain", action="store_true", help="no streams, push or extended card")
    return parser


def card_fields(*skills: str) -> dict[str, Any]:
    return {
        "name": "Interop agent",
        "description": "Plays the scenario that the first word of a message names.",
        "version": "1.0.0",
        "default_input_modes": ["text/plain", "application/json"],
        "default_output_modes": ["text/plain", "application/json"],
        "skills": [{"id": s, "name": s, "description": s, "tags": ["interop"]} for s in skills],
    }
