"""A group of a 1.0, a 0.3 and an Intugle agent looks like one agent to every client."""

import uuid

import pytest

from harness.cast import CLIENTS, GROUPS, MEMBERS, SDK_CLIENTS
from harness.expect import WHOLE, question, reaches
from harness.model import Task, Text, fold
from harness.processes import eventually

every_client = pytest.mark.parametrize("client", CLIENTS)
sdk_clients = pytest.mark.parametrize("client", SDK_CLIENTS)
every_group = pytest.mark.parametrize("group", GROUPS)


def authors(task):
    return sorted(artifact.metadata["fanOut"]["member"] for artifact in task.artifacts)


def members(connect, group, task):
    """Read with a client that has `get`, which Intugle's lacks."""
    reported = connect("py1", group).get(task.id).metadata["fanOut"]["members"]
    return {name: member["state"] for name, member in reported.items()}


def assert_answered(group, task, text):
    assert task.outcome == ("completed", [text] * (len(MEMBERS) if group == "all" else 1))
    if group == "first":
        assert authors(task)[0] in MEMBERS
    else:
        assert authors(task) == (sorted(MEMBERS) if group == "all" else MEMBERS[:1])


@every_group
@every_client
def test_send_and_stream(connect, client, group):
    api = connect(client, group)
    sent = api.send("echo hello")
    assert_answered(group, sent, "hello")
    states = members(connect, group, sent)
    assert {states[author] for author in authors(sent)} == {"completed"}

    events = list(api.stream("chunks"))
    assert isinstance(events[0], Task)
    assert_answered(group, fold(events), WHOLE)


@every_group
@sdk_clients
def test_get(connect, client, group):
    api = connect(client, group)
    sent = api.send("echo hello")
    task = api.get(sent.id)
    assert (task.id, task.context_id, task.artifacts) == (sent.id, sent.context_id, sent.artifacts)
    assert_answered(group, task, "hello")


@every_group
@every_client
def test_a_members_direct_message_becomes_an_artifact(connect, client, group):
    assert_answered(group, connect(client, group).send("reply"), "direct reply")


@pytest.mark.concurrent(threads=4)
@every_group
@sdk_clients
def test_subscribe(connect, client, group):
    api = connect(client, group)
    task = api.send("slow", wait=False)
    followed = fold(api.subscribe(task.id))
    assert followed.id == task.id
    assert_answered(group, followed, WHOLE)


@every_group
@every_client
def test_cancel_reaches_the_members(connect, connect_directly, client, group):
    api, member = connect(client, group), connect_directly("py1", "sdk1")
    text = f"wait {uuid.uuid4()}"
    task, rest = api.start(text)

    def at_the_member():
        working, _ = member.list_tasks(status="TASK_STATE_WORKING")
        return [each for each in working if each.history[0].parts == [Text(text)]]

    [running] = eventually(at_the_member, "the member to start")
    canceled = api.cancel(task.id)
    assert (canceled.id, canceled.state) == (task.id, "canceled")
    assert fold([task, *rest]).state == "canceled"
    reaches(member, running.id, "canceled")


@every_group
@every_client
def test_members_ask_in_turn(connect, client, group):
    api = connect(client, group)
    task = first = api.send("ask")
    colours = ["blue", "green", "red"] if group == "all" else ["blue"]
    for colour in colours:
        assert (task.state, question(task.says)) == ("input-required", "which colour?")
        task = api.send(colour, to=first)
    assert task.state == "completed"

    kept = connect("py1", group).get(first.id)
    assert kept.outcome == ("completed", [f"answer: {colour}" for colour in colours])
    assert len(set(authors(kept))) == len(colours)


@every_group
@every_client
def test_the_task_fails_when_every_member_does(connect, client, group):
    task = connect(client, group).send("fail")
    assert task.outcome == ("failed", [])
    assert members(connect, group, task) == dict.fromkeys(MEMBERS, "failed")


@every_client
def test_fallback_passes_a_member_that_is_down(connect, client):
    task = connect(client, "fallback_past_down").send("echo hello")
    assert (task.outcome, authors(task)) == (("completed", ["hello"]), ["intugle"])
    assert members(connect, "fallback_past_down", task)["down"] == "failed"


@every_client
def test_a_partial_result_names_the_missing_member(connect, client):
    task = connect(client, "all_but_down").send("echo hello")
    assert (task.outcome, authors(task)) == (("completed", ["hello"] * 2), ["sdk03", "sdk1"])
    [note] = task.says
    assert "down" in note.text
    states = members(connect, "all_but_down", task)
    assert states == {"sdk03": "completed", "down": "failed", "sdk1": "completed"}
