"""Get, cancel, subscribe and list, also where the gateway supplies them."""

import pytest

from harness.cast import AGENTS, CLIENTS, GROUPS, PLAIN_AGENTS, SDK_CLIENTS, V1_CLIENTS
from harness.expect import CHUNKS, TASK_NOT_FOUND, WHOLE, question, reaches, refused
from harness.model import Message, Task, Text, fold

direct = pytest.mark.direct
every_client = pytest.mark.parametrize("client", CLIENTS)
sdk_clients = pytest.mark.parametrize("client", SDK_CLIENTS)
v1_clients = pytest.mark.parametrize("client", V1_CLIENTS)
every_agent = pytest.mark.parametrize("agent", AGENTS)
plain_agents = pytest.mark.parametrize("agent", PLAIN_AGENTS)


@direct
@every_agent
@sdk_clients
def test_get(connect, client, agent):
    api = connect(client, agent)
    streamed = fold(api.stream("echo kept"))
    task = api.get(streamed.id)
    assert (task.id, task.context_id) == (streamed.id, streamed.context_id)
    assert task.outcome == ("completed", ["kept"])
    assert task.history[0] == Message("user", [Text("echo kept")])


@direct
@every_agent
@v1_clients
def test_a_history_length_of_zero_means_none(connect, client, agent):
    api = connect(client, agent)
    assert api.get(api.send("echo kept").id, history_length=0).history == []


@direct
@every_agent
@every_client
def test_cancel_ends_the_task_and_its_stream(connect, client, agent):
    api = connect(client, agent)
    task, rest = api.start("wait")
    canceled = api.cancel(task.id)
    assert (canceled.id, canceled.state) == (task.id, "canceled")
    assert [event.state for event in rest] == ["canceled"]


# AGENTIC STAR has no way to send without waiting.
@direct
@pytest.mark.parametrize("agent", [agent for agent in AGENTS if agent != "star"])
@sdk_clients
def test_a_send_that_does_not_wait(connect, client, agent):
    api = connect(client, agent)
    task = api.send("wait", wait=False)
    assert task.state in ("submitted", "working")
    reaches(api, task.id, "working")
    assert api.cancel(task.id).state == "canceled"
    assert api.get(task.id).state == "canceled"


@direct
@pytest.mark.concurrent(threads=4)
@every_agent
@sdk_clients
def test_subscribe_follows_a_task_to_its_end(connect, client, agent):
    api = connect(client, agent)
    task, _ = api.start("slow")
    events = list(api.subscribe(task.id))
    if client == "py03" and not isinstance(events[0], Task):
        # 0.3 resumes with no opening task, so the chunks that came before are not repeated.
        chunks = [event.artifact.text for event in events if hasattr(event, "artifact")]
        assert chunks == CHUNKS[-len(chunks) :]
        assert events[-1].state == "completed"
    else:
        assert (type(events[0]), events[0].id, events[0].state) == (Task, task.id, "working")
        assert fold(events).outcome == ("completed", [WHOLE])


@direct
@every_agent
@v1_clients
def test_a_subscriber_sees_the_task_at_once_and_then_its_cancel(connect, client, agent):
    api = connect(client, agent)
    task, _ = api.start("wait")
    events = api.subscribe(task.id)
    opening = next(events)
    assert (type(opening), opening.id, opening.state) == (Task, task.id, "working")
    api.cancel(task.id)
    assert [event.state for event in events] == ["canceled"]


@direct
@pytest.mark.concurrent(threads=6)
@pytest.mark.parametrize("agent", [*AGENTS, *PLAIN_AGENTS, "fallback"])
@v1_clients
def test_a_subscriber_to_a_question_stays_for_its_answer(connect, client, agent):
    api = connect(client, agent)
    asked = api.send("ask")
    events = api.subscribe(asked.id)
    opening = next(events)
    assert (type(opening), opening.id, opening.state) == (Task, asked.id, "input-required")
    answered = api.send("blue", to=asked)
    assert answered.state == "completed"
    assert fold([opening, *events]).outcome == answered.outcome


@pytest.mark.concurrent(threads=6)
@pytest.mark.parametrize("agent", ["sdk03", "intugle", "fallback"])
@v1_clients
def test_a_subscriber_to_a_question_sees_its_cancel(connect, client, agent):
    api = connect(client, agent)
    asked = api.send("ask")
    events = api.subscribe(asked.id)
    assert next(events).state == "input-required"
    api.cancel(asked.id)
    assert [event.state for event in events] == ["canceled"]


@pytest.mark.concurrent(threads=14)
@plain_agents
@every_client
def test_streaming_from_an_agent_that_cannot_stream(connect, client, agent):
    api = connect(client, agent)
    events = list(api.stream("slow"))
    assert (type(events[0]), events[0].state in ("submitted", "working")) == (Task, True)
    assert fold(events).outcome == ("completed", [WHOLE])

    asked = fold(api.stream("ask"))
    assert (asked.state, question(asked.says)) == ("input-required", "which colour?")
    assert fold(api.stream("blue", to=asked)).outcome == ("completed", ["answer: blue"])


@pytest.mark.concurrent(threads=12)
@plain_agents
@sdk_clients
def test_subscribing_at_an_agent_that_cannot_stream(connect, client, agent):
    api = connect(client, agent)
    task = api.send("wait", wait=False)
    events = api.subscribe(task.id)
    opening = next(events)
    api.cancel(task.id)
    followed = fold([opening, *events])
    assert (followed.id, followed.state) == (task.id, "canceled")


@pytest.mark.parametrize("agent", AGENTS + PLAIN_AGENTS + GROUPS)
@v1_clients
def test_list_has_the_callers_own_tasks_newest_first(connect, gateway, client, agent):
    connect(client, agent).send("echo another caller's")
    api = connect(client, agent, gateway.new_caller())
    assert api.list_tasks() == ([], "")
    oldest, asking, newest = (api.send(text) for text in ("echo 1", "ask", "echo 2"))

    def listed(**params):
        tasks, next_page = api.list_tasks(**params)
        return [(task.id, task.state) for task in tasks], next_page

    page, next_page = listed(pageSize=2)
    assert page == [(newest.id, "completed"), (asking.id, "input-required")]
    assert listed(pageSize=2, pageToken=next_page) == ([(oldest.id, "completed")], "")
    assert listed(status="TASK_STATE_INPUT_REQUIRED") == ([(asking.id, "input-required")], "")

    [bare], _ = api.list_tasks(contextId=oldest.context_id)
    [full], _ = api.list_tasks(contextId=oldest.context_id, includeArtifacts=True)
    assert (bare.id, bare.artifacts, full.outcome) == (oldest.id, [], oldest.outcome)


@pytest.fixture(scope="module")
def stranger(gateway):
    return gateway.new_caller()


@pytest.mark.parametrize("agent", [*AGENTS, "fallback"])
@every_client
def test_a_second_caller_finds_no_such_task(connect, receiver, stranger, client, agent):
    owner, other = connect(client, agent), connect(client, agent, stranger)
    task = owner.send("ask")
    by_id = Task(task.id, None, task.state)

    attempts = [lambda: other.cancel(task.id), lambda: list(other.stream("red", to=by_id))]
    if client != "intugle":
        attempts += [
            lambda: other.get(task.id),
            lambda: list(other.subscribe(task.id)),
            lambda: other.send("red", to=by_id),
        ]
    if client != "intugle" and agent != "star":
        webhook = other.dialect.write_webhook(task.id, receiver.new_webhook())
        attempts.append(lambda: other.raw("set_push", webhook))
    for attempt in attempts:
        with refused(TASK_NOT_FOUND):
            attempt()

    answered = owner.send("blue", to=by_id)
    assert (answered.state, answered.artifacts[-1].text) == ("completed", "answer: blue")
