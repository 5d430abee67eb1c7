"""Two gateways on one real Redis act as one."""

import pytest

from harness.driver import ClientError
from harness.expect import TASK_NOT_FOUND, WHOLE, refused
from harness.gateway import Gateway
from harness.model import fold

agents = pytest.mark.parametrize("agent", ["sdk1", "sdk03", "intugle", "fallback"])
clients = pytest.mark.parametrize("client", ["py03", "py1", "js"])
BURST = 4


@pytest.fixture(scope="module")
def pair(processes, binary, folder, agent_settings):
    port = processes.free_port()
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", ""]
    processes.start_server("redis", redis, port)
    processes.wait_for_servers()
    limited = agent_settings["sdk1"] | {"limits": f'{{ rate = "1/h", burst = {BURST} }}'}
    settings, store = agent_settings | {"limited": limited}, f"redis://127.0.0.1:{port}"
    return [
        Gateway(processes, binary, folder / f"{name}.toml", settings, store)
        for name in ("gateway-a", "gateway-b")
    ]


@agents
@clients
def test_a_question_at_one_is_answered_at_the_other(connect, pair, client, agent):
    a, b = (connect(client, agent, via=gateway) for gateway in pair)
    task = a.send("ask")
    assert b.get(task.id).state == "input-required"
    with refused(TASK_NOT_FOUND):
        connect(client, agent, pair[1].token, via=pair[1]).get(task.id)
    assert b.send("blue", to=task).outcome == ("completed", ["answer: blue"])
    assert a.get(task.id).outcome == ("completed", ["answer: blue"])


@agents
@clients
def test_a_task_at_one_is_cancelled_at_the_other(connect, pair, client, agent):
    a, b = (connect(client, agent, via=gateway) for gateway in pair)
    task, rest = a.start("wait")
    assert b.cancel(task.id).state == "canceled"
    assert fold([task, *rest]).state == "canceled"


@pytest.mark.concurrent(threads=4)
@agents
@pytest.mark.parametrize("client", ["py1", "js"])
def test_a_task_at_one_is_followed_at_the_other(connect, pair, client, agent):
    a, b = (connect(client, agent, via=gateway) for gateway in pair)
    task, _ = a.start("slow")
    assert fold(b.subscribe(task.id)).outcome == ("completed", [WHOLE])


def test_one_rate_limit_holds_across_both(connect, pair):
    both = [connect("py1", "limited", via=gateway) for gateway in pair]
    for call in range(BURST):
        assert both[call % 2].send("echo hello").state == "completed"
    for api in both:
        with pytest.raises(ClientError, match="HTTP Error 429"):
            api.send("echo hello")
