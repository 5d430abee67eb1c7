"""Runs `check` on an example, with stand-ins for the files and variables that it names."""

import json
import tempfile
import tomllib
from pathlib import Path

import tomli_w

from processes import GATEWAY, run

SECRET = "a stand-in that is longer than thirty-two bytes"
# The public key of RFC 8037's example.
JWK = {"kty": "OKP", "crv": "Ed25519", "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}
AGENT_URL = "http://127.0.0.1:1/"
FILE_KEYS = {
    "certificate": ["cert", "client_cert", "client_ca", "ca_file", "public_key_file"],
    "key": ["key", "client_key", "signing_key"],
    "secret": ["file"],
    "jwks": ["jwks_file"],
    "card": ["card_file"],
}


def check(text: str, is_whole: bool = False) -> None:
    """A whole file has [server], [auth] and [agents]. A fragment is given what it leaves out."""
    config = tomllib.loads(text)
    if not (is_whole or {"server", "auth", "agents"} <= config.keys()):
        _complete(config)
    with tempfile.TemporaryDirectory() as name:
        folder, env = Path(name), {}
        _write_files(folder)
        _use_stand_ins(config, env)
        (folder / "gateway.toml").write_text(tomli_w.dumps(config))
        run(GATEWAY, "check", "--config", folder / "gateway.toml", env=env)


def _complete(config: dict) -> None:
    server, agents = config.setdefault("server", {}), config.setdefault("agents", {})
    groups = config.get("groups", {})
    server.setdefault("tls", False)
    named = [member for group in groups.values() for member in group.get("members", [])]
    for name in {*named, *agents, server.get("default_agent", "base")} - groups.keys():
        agents.setdefault(name, {}).setdefault("url", AGENT_URL)
    for group in groups.values():
        group.setdefault("members", [next(iter(agents))])
    issuers = config.setdefault("auth", {}).setdefault("issuers", [])
    wanted = {name for agent in agents.values() for name in agent.get("issuers", [])}
    known = {issuer.get(key) for issuer in issuers for key in ("name", "issuer")}
    for name in wanted - known or ([] if issuers else ["base"]):
        issuers.append({"name": name, "secret": {"file": "secret"}})


def _write_files(folder: Path) -> None:
    (folder / "secret").write_text(SECRET)
    (folder / "jwks").write_text(json.dumps({"keys": [JWK]}))
    (folder / "card").write_text(json.dumps({"name": "Stand-in", "url": AGENT_URL}))
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    files = ["-keyout", folder / "key", "-out", folder / "certificate"]
    run("openssl", *request, "-subj", "/CN=stand-in", *files)


def _use_stand_ins(node: object, env: dict[str, str]) -> None:
    if isinstance(node, list):
        for item in node:
            _use_stand_ins(item, env)
    elif isinstance(node, dict):
        for key, value in node.items():
            if not isinstance(value, str):
                _use_stand_ins(value, env)
            elif key == "env":
                env[value] = SECRET
            else:
                node[key] = next((file for file, keys in FILE_KEYS.items() if key in keys), value)
