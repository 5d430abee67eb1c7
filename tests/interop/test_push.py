"""Webhook configurations, and notifications in the dialect that the client registered in."""

import functools

import pytest

from harness.cast import PLAIN_AGENTS, SDK_AGENTS, SDK_CLIENTS
from harness.expect import PUSH_NOT_SUPPORTED, WHOLE, refused
from harness.model import RUNNING, Task, apply
from harness.processes import eventually

sdk_clients = pytest.mark.parametrize("client", SDK_CLIENTS)
agents_that_push = pytest.mark.parametrize("agent", [*SDK_AGENTS, "intugle", "all"])


@pytest.mark.direct
@agents_that_push
@sdk_clients
def test_a_configuration_reads_back_as_it_was_set(connect, receiver, client, agent):
    api = connect(client, agent)
    task, _ = api.start("wait")
    webhook = receiver.new_webhook()
    config = api.dialect.write_webhook(task.id, webhook)
    config_id = api.dialect.write_webhook_id(task.id, webhook.id)

    def without_tenant(config):
        return {key: value for key, value in config.items() if key != "tenant"}

    assert without_tenant(api.raw("set_push", config)) == config
    assert without_tenant(api.raw("get_push", config_id)) == config
    if client != "py03":  # That client can neither list nor delete.
        [listed] = api.raw("list_push", {"taskId": task.id})["configs"]
        assert without_tenant(listed) == config
        assert api.raw("delete_push", config_id) == {}
        assert api.raw("list_push", {"taskId": task.id}) == {}
    api.cancel(task.id)


@pytest.mark.direct
@pytest.mark.concurrent(threads=4)
@agents_that_push
@sdk_clients
def test_notifications_are_in_the_clients_dialect(connect, receiver, client, agent):
    api = connect(client, agent)
    webhook = receiver.new_webhook()
    sent = api.send("chunks", wait=False, webhook=webhook)

    def when_settled():
        received = list(receiver.received[webhook.url])
        events = [api.dialect.read_event(body) for _, body in received]
        task = functools.reduce(apply, events, None)
        return task and task.state not in RUNNING and (received, events, task)

    received, events, task = eventually(when_settled, "the last notification")
    assert task.id == sent.id
    assert task.outcome == ("completed", [WHOLE] * (3 if agent == "all" else 1))
    if client == "py03":
        assert {type(event) for event in events} == {Task}
        assert {headers["X-A2A-Notification-Token"] for headers, _ in received} == {webhook.token}
    else:
        assert {headers["Authorization"] for headers, _ in received} == {f"Bearer {webhook.bearer}"}


@pytest.mark.parametrize("agent", ["star", *PLAIN_AGENTS])
@sdk_clients
def test_an_agent_without_push_is_refused(connect, receiver, client, agent):
    api = connect(client, agent)
    task = api.send("ask")
    with refused(PUSH_NOT_SUPPORTED):
        api.raw("set_push", api.dialect.write_webhook(task.id, receiver.new_webhook()))
