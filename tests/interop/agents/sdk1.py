"""An agent on a2a-sdk 1.x, which speaks nothing but A2A 1.0, over one binding."""

import asyncio

import grpc
import httpx
import uvicorn
from a2a import helpers, types
from a2a.server import routes, tasks
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from scenarios import DATA, INLINE, LINK, card_fields, options, play
from starlette.applications import Starlette


class Turn:
    def __init__(self, context: RequestContext, queue: EventQueue) -> None:
        self.message = context.message
        self.parts = list(context.message.parts)
        self.text = context.get_user_input().partition("\n")[0]
        self.is_answer = context.current_task is not None
        self.updater = tasks.TaskUpdater(queue, context.task_id, context.context_id)

    def text_part(self, text: str) -> types.Part:
        return helpers.new_text_part(text)

    def file_parts(self) -> list[types.Part]:
        return [
            helpers.new_url_part(LINK["url"], LINK["media_type"], LINK["name"]),
            helpers.new_raw_part(INLINE["content"], INLINE["media_type"], INLINE["name"]),
            helpers.new_data_part(DATA),
        ]

    async def reply(self, text: str) -> None:
        await self.updater.event_queue.enqueue_event(helpers.new_text_message(text))

    async def open_task(self) -> None:
        task = helpers.new_task_from_user_message(self.message)
        await self.updater.event_queue.enqueue_event(task)


class Executor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await play(Turn(context, event_queue))

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await tasks.TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def main() -> None:
    parser = options()
    parser.add_argument("--binding", choices=["JSONRPC", "HTTP+JSON", "GRPC"], default="JSONRPC")
    parser.add_argument("--grpc-port", type=int, help="the card stays on --port")
    args = parser.parse_args()
    full = not args.plain

    def card(*skills: str) -> types.AgentCard:
        url = f"http://127.0.0.1:{args.grpc_port or args.port}"
        interface = {"url": url, "protocol_binding": args.binding, "protocol_version": "1.0"}
        return types.AgentCard(
            **card_fields(*skills),
            supported_interfaces=[interface],
            capabilities=types.AgentCapabilities(
                streaming=full, push_notifications=full, extended_agent_card=full
            ),
        )

    webhooks = tasks.InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        Executor(),
        tasks.InMemoryTaskStore(),
        card("scenarios"),
        push_config_store=webhooks,
        push_sender=tasks.BasePushNotificationSender(httpx.AsyncClient(), webhooks),
        extended_agent_card=card("scenarios", "extended"),
    )
    served = routes.create_agent_card_routes(card("scenarios"))
    match args.binding:
        case "JSONRPC":
            served += routes.create_jsonrpc_routes(handler, "/")
        case "HTTP+JSON":
            served += routes.create_rest_routes(handler)
        case "GRPC":
            server = grpc.aio.server()
            server.add_insecure_port(f"127.0.0.1:{args.grpc_port}")
            add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
            await server.start()
    app = Starlette(routes=served)
    config = uvicorn.Config(app, host="127.0.0.1", port=args.port, log_level="warning")
    await uvicorn.Server(config).serve()


if __name__ == "__main__":
    asyncio.run(main())
