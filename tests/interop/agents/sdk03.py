"""An agent on a2a-sdk 0.3, which speaks nothing but A2A 0.3 over JSON-RPC."""

import base64

import httpx
import uvicorn
from a2a import types
from a2a.server import tasks
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.utils import new_agent_text_message, new_task
from scenarios import DATA, INLINE, LINK, card_fields, options, play


class Updater(tasks.TaskUpdater):
    async def requires_input(self, message: types.Message) -> None:
        await super().requires_input(message, final=True)


class Turn:
    def __init__(self, context: RequestContext, queue: EventQueue) -> None:
        self.message = context.message
        self.parts = context.message.parts
        self.text = context.get_user_input().partition("\n")[0]
        self.is_answer = context.current_task is not None
        self.updater = Updater(queue, context.task_id, context.context_id)

    def text_part(self, text: str) -> types.Part:
        return types.Part(root=types.TextPart(text=text))

    def file_parts(self) -> list[types.Part]:
        link = types.FileWithUri(uri=LINK["url"], name=LINK["name"], mime_type=LINK["media_type"])
        inline = types.FileWithBytes(
            bytes=base64.b64encode(INLINE["content"]).decode(),
            name=INLINE["name"],
            mime_type=INLINE["media_type"],
        )
        parts = [types.FilePart(file=link), types.FilePart(file=inline), types.DataPart(data=DATA)]
        return [types.Part(root=part) for part in parts]

    async def reply(self, text: str) -> None:
        await self.updater.event_queue.enqueue_event(new_agent_text_message(text))

    async def open_task(self) -> None:
        await self.updater.event_queue.enqueue_event(new_task(self.message))


class Executor(AgentExecutor):
    def __init__(self) -> None:
        self.running: dict[str, Updater] = {}

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        turn = Turn(context, event_queue)
        self.running[context.task_id] = turn.updater
        try:
            await play(turn)
        finally:
            del self.running[context.task_id]

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        # The queue given here is a tap: only the running turn's own reaches the open streams.
        idle = Updater(event_queue, context.task_id, context.context_id)
        await self.running.get(context.task_id, idle).cancel()


def main() -> None:
    args = options().parse_args()
    full = not args.plain

    def card(*skills: str) -> types.AgentCard:
        return types.AgentCard(
            **card_fields(*skills),
            url=f"http://127.0.0.1:{args.port}/",
            capabilities=types.AgentCapabilities(streaming=full, push_notifications=full),
            supports_authenticated_extended_card=full,
        )

    webhooks = tasks.InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        Executor(),
        tasks.InMemoryTaskStore(),
        push_config_store=webhooks,
        push_sender=tasks.BasePushNotificationSender(httpx.AsyncClient(), webhooks),
    )
    extended = card("scenarios", "extended")
    app = A2AStarletteApplication(card("scenarios"), handler, extended_agent_card=extended)
    uvicorn.run(app.build(), host="127.0.0.1", port=args.port, log_level="warning")


if __name__ == "__main__":
    main()
