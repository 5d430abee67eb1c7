"""The clients and agents, by the names that test ids use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    driver: str
    dialect: str
    binding: str = "JSONRPC"


KINDS = {
    "py03": Kind("py03", "0.3"),
    "py1": Kind("py1", "1.0"),
    "js": Kind("js", "1.0"),
    "py1_rest": Kind("py1", "1.0", "HTTP+JSON"),
    "py1_grpc": Kind("py1", "1.0", "GRPC"),
    "js_rest": Kind("js", "1.0", "HTTP+JSON"),
    "intugle": Kind("intugle", "intugle"),
}
CLIENTS = list(KINDS)
SDK_CLIENTS = [name for name, kind in KINDS.items() if kind.dialect != "intugle"]
V1_CLIENTS = [name for name, kind in KINDS.items() if kind.dialect == "1.0"]

SPEAKS = {
    "sdk03": ("0.3", "JSONRPC"),
    "sdk1": ("1.0", "JSONRPC"),
    "sdk1_rest": ("1.0", "HTTP+JSON"),
    "sdk1_grpc": ("1.0", "GRPC"),
    "star": ("0.3", "JSONRPC"),
    "intugle": ("intugle", "JSONRPC"),
}
AGENTS = list(SPEAKS)
SDK_AGENTS = [name for name in AGENTS if name.startswith("sdk")]
PLAIN_AGENTS = ["plain03", "plain1"]
"""Built on the SDKs, with no streaming, push or extended card."""

MEMBERS = ["sdk1", "sdk03", "intugle"]
GROUPS = ["all", "first", "fallback"]
"""Each is named for its strategy, and has all of MEMBERS."""


def is_native(client: str, agent: str) -> bool:
    """Whether the gateway has nothing to translate between the two."""
    return (KINDS[client].dialect, KINDS[client].binding) == SPEAKS.get(agent)
