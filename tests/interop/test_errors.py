"""Each client raises the error type that its SDK has for the cause."""

import pytest

from harness import expect
from harness.cast import AGENTS, CLIENTS, SDK_CLIENTS, is_native
from harness.driver import ClientError
from harness.expect import assert_internal_error, refused
from harness.model import Task, fold

direct = pytest.mark.direct
every_client = pytest.mark.parametrize("client", CLIENTS)
sdk_clients = pytest.mark.parametrize("client", SDK_CLIENTS)
every_agent = pytest.mark.parametrize("agent", AGENTS)
# At AGENTIC STAR a finished task can work again.
agents_whose_tasks_end = pytest.mark.parametrize("agent", [a for a in AGENTS if a != "star"])


@direct
@every_agent
@every_client
def test_an_unknown_task(connect, client, agent):
    api = connect(client, agent)
    with refused(expect.TASK_NOT_FOUND):
        api.cancel("no-such-task")
    with refused(expect.TASK_NOT_FOUND):
        list(api.stream("blue", to=Task("no-such-task", None, "input-required")))
    if client != "intugle":
        with refused(expect.TASK_NOT_FOUND):
            api.get("no-such-task")
        with refused(expect.TASK_NOT_FOUND):
            list(api.subscribe("no-such-task"))


@direct
@agents_whose_tasks_end
@every_client
def test_a_finished_task_cannot_be_cancelled(connect, client, agent):
    api = connect(client, agent)
    task = api.send("echo done")
    # Intugle has only JSON-RPC's own codes, and its client's cancel may reach it untouched.
    own = [expect.INVALID_PARAMS] if (client, agent) == ("intugle", "intugle") else []
    with refused(expect.TASK_NOT_CANCELABLE, *own):
        api.cancel(task.id)


@direct
@agents_whose_tasks_end
@sdk_clients
def test_a_finished_task_takes_no_message(connect, client, agent):
    api = connect(client, agent)
    task = api.send("echo done")
    # Each client gets the code that its own generation's server gives, whatever the agent's.
    code = expect.INVALID_PARAMS if client == "py03" else expect.UNSUPPORTED_OPERATION
    with refused(code):
        api.send("echo again", to=task)
    with refused(code):
        list(api.stream("echo again", to=task))


@direct
@pytest.mark.concurrent(threads=6)
@every_agent
@every_client
def test_a_crash_in_mid_stream_never_looks_like_success(connect, client, agent):
    api = connect(client, agent)
    task, rest = api.start("crash")
    events, error = [task], None
    try:
        for event in rest:
            events.append(event)
    except ClientError as raised:
        error = raised

    if is_native(client, agent) and client == "py03":
        assert error.type == "A2AClientHTTPError"
        assert "incomplete chunked read" in error.message
    elif is_native(client, agent) and client == "intugle":
        # The agent's stream is passed on untouched, so it breaks as the agent's did.
        assert error.type == "RemoteProtocolError"
    elif client == "intugle":
        assert (error, fold(events).state) == (None, "failed")
    elif agent == "intugle":
        # The gateway holds this task, and may report its failure either way.
        if error is None:
            assert fold(events).state == "failed"
        else:
            assert_internal_error(api, error)
        assert api.get(task.id).state == "failed"
    else:
        assert error is not None, events
        assert_internal_error(api, error)


@every_client
def test_an_agent_that_is_down(connect, client):
    with pytest.raises(ClientError) as raised:
        connect(client, "down").send("echo hello")
    if client in ("py03", "intugle"):
        assert "502" in raised.value.message
    else:
        assert_internal_error(connect(client, "down"), raised.value)


@every_client
def test_a_bad_token(connect, client):
    with pytest.raises(ClientError) as raised:
        connect(client, "sdk1", "not-a-token").send("echo hello")
    if client == "js":
        assert raised.value.code == -32000
    else:
        assert ("UNAUTHENTICATED" if client == "py1_grpc" else "401") in raised.value.message
