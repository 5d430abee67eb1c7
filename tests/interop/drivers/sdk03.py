"""Drives the client of a2a-sdk 0.3, on its default timeouts."""

import asyncio
from collections.abc import AsyncIterator

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.auth import AuthInterceptor, CredentialService
from a2a.client.errors import A2AClientJSONRPCError
from pydantic import BaseModel
from serve import Call, Json, serve

HTTP = httpx.AsyncClient()
UNARY = {
    "get": ("get_task", types.TaskQueryParams),
    "cancel": ("cancel_task", types.TaskIdParams),
    "set_push": ("set_task_callback", types.TaskPushNotificationConfig),
    "get_push": ("get_task_callback", types.GetTaskPushNotificationConfigParams),
}


class Token(CredentialService):
    """The SDK asks for this only if it understands the card's security scheme."""

    def __init__(self, token: str) -> None:
        self.token = token

    async def get_credentials(self, security_scheme_name: str, context: object) -> str:
        return self.token


def dump(value: BaseModel | tuple[types.Task, BaseModel | None]) -> Json:
    if isinstance(value, tuple):
        task, update = value
        value = update or task
    return value.model_dump(mode="json", exclude_none=True)


async def perform(call: Call) -> AsyncIterator[Json]:
    card = await A2ACardResolver(HTTP, call.url).get_agent_card()
    if call.op == "extended_card":
        # Otherwise the SDK would not ask an agent whose card offers none.
        card.supports_authenticated_extended_card = True
    config = ClientConfig(httpx_client=HTTP, streaming=call.op != "send")
    client = ClientFactory(config).create(card, interceptors=[AuthInterceptor(Token(call.token))])
    match call.op:
        case "card":
            yield dump(card)
        case "extended_card":
            yield dump(await client.get_card())
        case "send" | "stream":
            params = types.MessageSendParams.model_validate(call.params)
            sent = client.send_message(params.message, configuration=params.configuration)
            async for event in sent:
                yield dump(event)
        case "subscribe":
            async for event in client.resubscribe(types.TaskIdParams.model_validate(call.params)):
                yield dump(event)
        case _:
            method, request = UNARY[call.op]
            yield dump(await getattr(client, method)(request.model_validate(call.params)))


def error_code(error: Exception) -> int | None:
    return error.error.code if isinstance(error, A2AClientJSONRPCError) else None


if __name__ == "__main__":
    asyncio.run(serve(perform, error_code))
