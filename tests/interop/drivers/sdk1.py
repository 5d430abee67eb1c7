"""Drives the client of a2a-sdk 1.x over any binding, on its default timeouts."""

import asyncio
import functools
import os
from collections.abc import AsyncIterator
from pathlib import Path

import grpc
import httpx
import jwt
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.auth import AuthInterceptor, CredentialService
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict
from serve import Call, Json, serve

HTTP = httpx.AsyncClient()
STREAMING = {
    "send": ("send_message", types.SendMessageRequest),
    "stream": ("send_message", types.SendMessageRequest),
    "subscribe": ("subscribe", types.SubscribeToTaskRequest),
}
UNARY = {
    "get": ("get_task", types.GetTaskRequest),
    "list": ("list_tasks", types.ListTasksRequest),
    "cancel": ("cancel_task", types.CancelTaskRequest),
    "set_push": ("create_task_push_notification_config", types.TaskPushNotificationConfig),
    "get_push": ("get_task_push_notification_config", types.GetTaskPushNotificationConfigRequest),
    "list_push": (
        "list_task_push_notification_configs",
        types.ListTaskPushNotificationConfigsRequest,
    ),
    "delete_push": (
        "delete_task_push_notification_config",
        types.DeleteTaskPushNotificationConfigRequest,
    ),
    "extended_card": ("get_extended_agent_card", types.GetExtendedAgentCardRequest),
}


class Token(CredentialService):
    """The SDK asks for this only if it understands the card's security scheme."""

    def __init__(self, token: str) -> None:
        self.token = token

    async def get_credentials(self, security_scheme_name: str, context: object) -> str:
        return self.token


@functools.cache
def channel(url: str) -> grpc.aio.Channel:
    if url.startswith("http://"):
        return grpc.aio.insecure_channel(url.removeprefix("http://"))
    roots = Path(os.environ["SSL_CERT_FILE"]).read_bytes()
    return grpc.aio.secure_channel(url, grpc.ssl_channel_credentials(roots))


async def perform(call: Call) -> AsyncIterator[Json]:
    factory = ClientFactory(
        ClientConfig(
            httpx_client=HTTP,
            streaming=call.op != "send",
            supported_protocol_bindings=[call.binding],
            grpc_channel_factory=channel,
        )
    )
    card = await A2ACardResolver(HTTP, call.url).get_agent_card()
    if call.op == "extended_card":
        # Otherwise the SDK would not ask an agent whose card offers none.
        card.capabilities.extended_agent_card = True
    client = factory.create(card, interceptors=[AuthInterceptor(Token(call.token))])
    if call.op == "card":
        yield MessageToDict(card)
    elif call.op == "verify_card":
        keys = jwt.PyJWKSet.from_dict(call.params["jwks"])
        verify = create_signature_verifier(lambda kid, _jku: keys[kid], ["ES256"])
        verify(ParseDict(call.params["changes"], card))
        yield MessageToDict(card)
    elif call.op in STREAMING:
        method, request = STREAMING[call.op]
        async for event in getattr(client, method)(ParseDict(call.params, request())):
            yield MessageToDict(event)
    else:
        method, request = UNARY[call.op]
        result = await getattr(client, method)(ParseDict(call.params, request()))
        yield {} if result is None else MessageToDict(result)


def error_code(error: Exception) -> int | None:
    return JSON_RPC_ERROR_CODE_MAP.get(type(error))


if __name__ == "__main__":
    asyncio.run(serve(perform, error_code))
