"""Every client sends to every agent, and gets back just what the agent said."""

import base64
import json

import pytest

from harness.cast import AGENTS, CLIENTS, SDK_AGENTS, SDK_CLIENTS, V1_CLIENTS, is_native
from harness.expect import (
    CHUNKS,
    CONTENT_TYPE_NOT_SUPPORTED,
    DATA,
    INLINE,
    LINK,
    WHOLE,
    question,
    refused,
)
from harness.model import ArtifactUpdate, File, Message, Task, Text, fold

direct = pytest.mark.direct
every_client = pytest.mark.parametrize("client", CLIENTS)
every_agent = pytest.mark.parametrize("agent", AGENTS)
sdk_clients = pytest.mark.parametrize("client", SDK_CLIENTS)
TEXT = 'naïve "日本語" \\ 🙂'


@direct
@every_agent
@every_client
def test_a_direct_reply(connect, client, agent):
    api = connect(client, agent)
    sent, streamed = api.send("reply"), list(api.stream("reply"))
    if client == "intugle" or agent not in SDK_AGENTS:
        assert sent.outcome == fold(streamed).outcome == ("completed", ["direct reply"])
    else:
        assert [sent] == streamed == [Message("agent", [Text("direct reply")])]


@direct
@every_agent
@sdk_clients
def test_a_blocking_send_returns_the_finished_task(connect, client, agent):
    task = connect(client, agent).send(f"echo {TEXT}")
    assert task.outcome == ("completed", [TEXT])


@direct
@every_agent
@every_client
def test_a_stream_opens_with_the_task_and_ends_with_its_last_state(connect, client, agent):
    events = list(connect(client, agent).stream(f"echo {TEXT}"))
    assert isinstance(events[0], Task)
    steps = [getattr(event, "state", "artifact") for event in events]
    assert steps == ["submitted", "working", "artifact", "completed"]
    assert fold(events).outcome == ("completed", [TEXT])


@direct
@pytest.mark.parametrize("streaming", [False, True], ids=["blocking", "streaming"])
@every_agent
@every_client
def test_a_question_and_its_answer(connect, client, agent, streaming):
    api = connect(client, agent)
    talk = (lambda *args, **to: fold(api.stream(*args, **to))) if streaming else api.send
    asked = talk("ask")
    assert (asked.state, question(asked.says)) == ("input-required", "which colour?")

    answered = talk("blue", to=asked)
    # AGENTIC STAR keeps its question as an artifact, which a whole task repeats.
    repeats = agent == "star" and not streaming and client != "intugle"
    assert answered.outcome == ("completed", ["which colour?"] * repeats + ["answer: blue"])
    if (client, agent) != ("intugle", "intugle"):  # Intugle names a task only when it creates it.
        assert (answered.id, answered.context_id) == (asked.id, asked.context_id)


@direct
@every_agent
@sdk_clients
def test_chunks_arrive_one_by_one(connect, client, agent):
    events = list(connect(client, agent).stream("chunks"))
    updates = [event for event in events if isinstance(event, ArtifactUpdate)]
    seen = [(update.artifact.text, update.append) for update in updates]
    if agent == "intugle":
        assert seen == [("".join(CHUNKS[: index + 1]), False) for index in range(5)]
    else:
        assert seen == [(chunk, index > 0) for index, chunk in enumerate(CHUNKS)]
        assert [update.last_chunk for update in updates] == [False] * 4 + [True]
    assert fold(events).outcome == ("completed", [WHOLE])


@every_agent
def test_an_intugle_client_gets_chunks_as_one_growing_artifact(connect, agent):
    events = list(connect("intugle", agent).stream("chunks"))
    texts = [event.artifact.text for event in events if isinstance(event, ArtifactUpdate)]
    assert all(WHOLE.startswith(text) for text in texts)
    assert texts == sorted(texts)
    assert fold(events).outcome == ("completed", [WHOLE])


@direct
@every_agent
@sdk_clients
def test_a_blocking_send_has_every_chunk(connect, client, agent):
    assert connect(client, agent).send("chunks").outcome == ("completed", [WHOLE])


@direct
@every_agent
@sdk_clients
def test_files_and_data_come_from_the_agent(connect, client, agent):
    api = connect(client, agent)
    expected = {"star": [INLINE, DATA], "intugle": [DATA]}.get(agent, [LINK, INLINE, DATA])
    for task in api.send("file"), fold(api.stream("file")):
        assert (task.state, task.artifacts[-1].parts) == ("completed", expected)


@pytest.mark.parametrize("agent", SDK_AGENTS)
def test_an_intugle_client_loses_no_file(connect, agent):
    api = connect("intugle", agent)
    events = list(api.raw_stream("stream", api.request("file")))
    [artifact] = [event["artifact"] for event in events if event["type"] == "artifact.updated"]
    link, inline, data = artifact["parts"]
    # The dialect has no file part, so only what must survive is fixed here, and not where.
    for part, file in (link, LINK), (inline, INLINE):
        for fact in file.name, file.media_type, file.url or base64.b64encode(file.content).decode():
            assert fact in json.dumps(part)
    assert api.dialect.read_part(data) == DATA
    assert events[-1]["task"]["state"] == "completed"


@sdk_clients
def test_a_file_at_agentic_star_is_relayed_to_its_caller_alone(connect, gateway, client):
    [report] = connect(client, "star").send("file").artifacts[0].parts
    assert (report.name, report.media_type) == ("report.txt", "text/plain")
    assert report.url.startswith(f"{gateway.url}/")

    def download(token):
        return gateway.http.get(report.url, headers={"Authorization": f"Bearer {token}"})

    assert download(gateway.token).text == "This is a sample report.\n"
    assert download(gateway.new_caller()).status_code == 404


@direct
@every_agent
@every_client
def test_files_and_data_reach_the_agent(connect, client, agent):
    parts = [DATA] if "intugle" in (client, agent) else [LINK, INLINE, DATA]
    [artifact] = connect(client, agent).send("mirror", *parts).artifacts
    assert artifact.parts == [Text("mirror"), *parts]


@pytest.mark.parametrize("agent", ["sdk03", "star"])
@pytest.mark.parametrize("client", V1_CLIENTS)
def test_what_0_3_has_no_field_for_comes_back(connect, client, agent):
    api = connect(client, agent)
    request = api.request("mirror")
    parts = request["message"]["parts"]
    parts.append({"text": "# Title", "mediaType": "text/markdown", "metadata": {"task_id": "x"}})
    parts.append({"data": [1, "two"]})
    [artifact] = api.raw("send", request)["task"]["artifacts"]
    assert artifact["parts"] == parts


@sdk_clients
def test_intugle_takes_inline_text_and_refuses_other_files(connect, client):
    api = connect(client, "intugle")
    [artifact] = api.send("mirror", File("a.txt", "text/plain", content=b"hello")).artifacts
    assert artifact.parts == [Text("mirror"), Text("hello")]
    with refused(CONTENT_TYPE_NOT_SUPPORTED):
        api.send("mirror", INLINE)
    with refused(CONTENT_TYPE_NOT_SUPPORTED):
        list(api.stream("mirror", LINK))


@direct
@every_agent
@every_client
def test_a_failure_says_why(connect, client, agent):
    api = connect(client, agent)
    for task in api.send("fail"), fold(api.stream("fail")):
        assert (task.state, task.says) == ("failed", [Text("failed on purpose")])


# An untouched stream stays as silent as its agent, and the Python clients give up after 5 s.
TRANSLATED = [(c, a, "stream") for c in CLIENTS for a in AGENTS if not is_native(c, a)]
ASSEMBLED = [(c, a, "send") for c in ("py03", "py1", "js") for a in ("star", "intugle", "all")]


@pytest.mark.concurrent(threads=len(TRANSLATED + ASSEMBLED))
@pytest.mark.parametrize(("client", "agent", "how"), TRANSLATED + ASSEMBLED)
def test_ten_silent_seconds_on_the_default_timeout(connect, client, agent, how):
    api = connect(client, agent)
    task = api.send("silent") if how == "send" else fold(api.stream("silent"))
    assert task.outcome == ("completed", ["done"] * (3 if agent == "all" else 1))
