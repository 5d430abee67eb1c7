"""A real gateway process, over TLS, in front of the agents."""

import json
import secrets
import ssl
import subprocess
from pathlib import Path

import httpx
import trustme

from .agents import Settings
from .cast import GROUPS, MEMBERS
from .processes import Processes

CONFIG = """
[server]
listen = "127.0.0.1:{port}"
public_url = "{url}"
tls = {{ cert = "cert.pem", key = "key.pem" }}

[admin]
listen = "127.0.0.1:0"

[store]
url = "{store}"

[[auth.issuers]]
issuer = "https://issuer.invalid"
audience = "agents"
secret = {{ file = "secret" }}

[limits]
rate = "10000/s"
burst = 10000

[push]
allow_networks = ["127.0.0.0/8"]
callback_url = "{url}"

[cards]
signing_key = "card-key.pem"

[groups.fallback_past_down]
members = ["down", "intugle", "sdk1"]
strategy = "fallback"

[groups.all_but_down]
members = ["sdk03", "down", "sdk1"]
"""


def write_secrets(folder: Path) -> None:
    ca = trustme.CA()
    server = ca.issue_cert("127.0.0.1")
    ca.cert_pem.write_to_path(folder / "ca.pem")
    server.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    server.private_key_pem.write_to_path(folder / "key.pem")
    ca.issue_cert("cards.invalid").private_key_pem.write_to_path(folder / "card-key.pem")
    (folder / "secret").write_text(secrets.token_hex(32))
    (folder / "sample-token").write_text("sample-token")


class Gateway:
    def __init__(
        self,
        processes: Processes,
        binary: str,
        config: Path,
        agents: dict[str, Settings],
        store: str = "file:state",
    ) -> None:
        port = processes.free_port()
        self.binary, self.config = binary, config
        self.url = f"https://127.0.0.1:{port}"
        trust = ssl.create_default_context(cafile=config.with_name("ca.pem"))
        self.http = processes.enter_context(httpx.Client(verify=trust, trust_env=False))

        lines = [CONFIG.format(port=port, url=self.url, store=store)]
        for name in GROUPS:
            lines += [
                f"[groups.{name}]",
                f"members = {json.dumps(MEMBERS)}",
                f'strategy = "{name}"',
            ]
        for name, settings in agents.items():
            lines += [f"[agents.{name}]", *(f"{key} = {value}" for key, value in settings.items())]
        config.write_text("\n".join(lines))
        processes.start_server(config.stem, [binary, "serve", "--config", config], port)
        processes.wait_for_servers()
        self.token = self.new_caller()

    def base(self, agent: str) -> str:
        return f"{self.url}/agents/{agent}"

    def new_caller(self) -> str:
        """The token of a caller who has no tasks yet."""
        subject = secrets.token_hex(8)
        command = ["token", "--config", self.config, "--subject", subject, "--scope", "a2a:all"]
        return subprocess.check_output([self.binary, *command], text=True).strip()
