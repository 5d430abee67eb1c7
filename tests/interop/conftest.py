import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import agents as agent_processes
from harness.cast import KINDS, SDK_AGENTS, is_native
from harness.client import Client
from harness.driver import COMMANDS, Driver
from harness.gateway import Gateway, write_secrets
from harness.processes import Processes
from harness.webhooks import Receiver

RUNNING = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption(
        "--direct",
        action="store_true",
        help="leave the gateway out, to tell its faults from the SDKs' and the suite's",
    )


def pytest_collection_modifyitems(config, items):
    def needs_no_gateway(item):
        if not item.get_closest_marker("direct"):
            return False
        client, agent = item.callspec.params["client"], item.callspec.params["agent"]
        return agent in SDK_AGENTS and is_native(client, agent)

    if config.getoption("direct"):
        items[:] = filter(needs_no_gateway, items)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """The first case of a `concurrent` test starts them all, and each reports its own result."""
    marker = pyfuncitem.get_closest_marker("concurrent")
    if marker is None:
        return None
    if RUNNING not in pyfuncitem.stash:
        test = pyfuncitem.function
        names = test.__code__.co_varnames[: test.__code__.co_argcount]
        shared = {name: pyfuncitem.funcargs[name] for name in names}
        pool = ThreadPoolExecutor(marker.kwargs["threads"])
        for case in pyfuncitem.session.items:
            if case.function is test:
                case.stash[RUNNING] = pool.submit(test, **(shared | case.callspec.params))
        pool.shutdown(wait=False)
    pyfuncitem.stash[RUNNING].result()
    return True


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    write_secrets(folder)
    return folder


@pytest.fixture(scope="session")
def processes(folder):
    with Processes(folder / "ca.pem") as processes:
        yield processes


@pytest.fixture(scope="session")
def drivers(processes):
    return {name: Driver(processes, name) for name in COMMANDS}


@pytest.fixture(scope="session")
def sdk_agents(processes):
    agents = agent_processes.start_sdk_agents(processes)
    processes.wait_for_servers()
    return agents


@pytest.fixture(scope="session")
def binary():
    return os.environ["A2A_GATEWAY"]


@pytest.fixture(scope="session")
def agent_settings(processes, binary, sdk_agents):
    settings = {name: settings for name, (_, settings) in sdk_agents.items()}
    settings |= agent_processes.start_samples(processes, binary)
    settings["down"] = agent_processes.reserve_dead_agent(processes)
    processes.wait_for_servers()
    return settings


@pytest.fixture(scope="session")
def gateway(processes, binary, folder, agent_settings):
    return Gateway(processes, binary, folder / "gateway.toml", agent_settings)


@pytest.fixture(scope="session")
def connect_directly(drivers, sdk_agents):
    def connect(client, agent):
        kind = KINDS[client]
        return Client(kind, drivers[kind.driver], sdk_agents[agent][0], token="unused")

    return connect


@pytest.fixture(scope="session")
def connect(request, drivers, connect_directly):
    if request.config.getoption("direct"):
        return connect_directly
    gateway = request.getfixturevalue("gateway")

    def connect(client, agent, token=gateway.token, via=gateway):
        kind = KINDS[client]
        return Client(kind, drivers[kind.driver], via.base(agent), token)

    return connect


@pytest.fixture(scope="session")
def receiver():
    with Receiver() as receiver:
        yield receiver
        receiver.shutdown()
