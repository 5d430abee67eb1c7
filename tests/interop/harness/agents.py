"""Starts the agents, and says how a gateway reaches each."""

import socket

from .processes import Processes, python

Settings = dict[str, str]
"""Keys and their values, in TOML."""


def start_sdk_agents(processes: Processes) -> dict[str, tuple[str, Settings]]:
    """For each name, the base URL of its card and its settings."""
    agents = {}

    def start(name: str, sdk: str, *flags: object, **settings: str) -> None:
        port = processes.free_port()
        command = python(f"py{sdk}", f"agents/sdk{sdk}.py")
        processes.start_server(name, [*command, "--port", port, *flags], port)
        base = f"http://127.0.0.1:{port}"
        agents[name] = base, {"url": f'"{base}/"'} | settings

    start("sdk03", "03")
    start("sdk1", "1")
    start("plain03", "03", "--plain")
    start("plain1", "1", "--plain")
    start("sdk1_rest", "1", "--binding", "HTTP+JSON", binding='"rest"', dialect='"1.0"')

    grpc_port = processes.free_port()
    flags = ["--binding", "GRPC", "--grpc-port", grpc_port]
    start("sdk1_grpc", "1", *flags, binding='"grpc"', dialect='"1.0"')
    base, settings = agents["sdk1_grpc"]
    settings["url"] = f'"http://127.0.0.1:{grpc_port}"'
    settings["card_url"] = f'"{base}/.well-known/agent-card.json"'
    return agents


def start_samples(processes: Processes, binary: str) -> dict[str, Settings]:
    agents = {}
    for name, dialect, path in [
        ("star", "agentic-star", "/api/v1/a2a"),
        ("intugle", "intugle", "/a2a/"),
    ]:
        port = processes.free_port()
        command = [binary, "demo", "--sample", name, "--listen", f"127.0.0.1:{port}"]
        processes.start_server(name, command, port)
        agents[name] = {
            "url": f'"http://127.0.0.1:{port}{path}"',
            "dialect": f'"{dialect}"',
            "credential": '{ bearer = { file = "sample-token" } }',
        }
    return agents


def reserve_dead_agent(processes: Processes) -> Settings:
    """A port that is bound and never listens, so that each connection is refused."""
    reserved = processes.enter_context(socket.socket())
    reserved.bind(("127.0.0.1", 0))
    return {"url": f'"http://127.0.0.1:{reserved.getsockname()[1]}/"', "dialect": '"1.0"'}
