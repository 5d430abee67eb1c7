"""Each SDK parses the served cards, and finds only the gateway in them."""

import json

import pytest

from harness import expect
from harness.cast import AGENTS, GROUPS, PLAIN_AGENTS, SDK_AGENTS, SDK_CLIENTS
from harness.driver import ClientError
from harness.expect import refused

every_card = pytest.mark.parametrize("agent", AGENTS + PLAIN_AGENTS + GROUPS)
sdk_clients = pytest.mark.parametrize("client", SDK_CLIENTS)


def skills(card):
    return [skill["id"] for skill in card["skills"]]


def assert_names_no_backend(card, gateway):
    assert "127.0.0.1" not in json.dumps(card).replace(gateway.url.removeprefix("https://"), "")


@every_card
@pytest.mark.parametrize("client", ["py03", "py1", "js"])
def test_a_card_says_what_the_gateway_can_do_for_the_agent(connect, gateway, client, agent):
    card = connect(client, agent).raw("card")
    assert_names_no_backend(card, gateway)
    capabilities = card["capabilities"]
    assert capabilities["streaming"] is True
    assert capabilities.get("pushNotifications", False) == (agent not in ["star", *PLAIN_AGENTS])
    if agent not in GROUPS:
        assert skills(card) == (
            ["execute_task", "direct_llm"] if agent == "star" else ["scenarios"]
        )
        extended = card.get(
            "supportsAuthenticatedExtendedCard", capabilities.get("extendedAgentCard")
        )
        assert bool(extended) == (agent in SDK_AGENTS)

    if client == "py03":
        assert card["url"].rstrip("/") == gateway.base(agent)
        assert [scheme["type"] for scheme in card["securitySchemes"].values()] == ["http"]
    else:
        v1 = [each for each in card["supportedInterfaces"] if each["protocolVersion"] == "1.0"]
        interfaces = {each["protocolBinding"]: each for each in v1}
        assert interfaces["JSONRPC"]["url"].rstrip("/") == gateway.base(agent)
        assert interfaces["HTTP+JSON"]["url"].rstrip("/") == f"{gateway.base(agent)}/rest"
        assert interfaces["GRPC"]["tenant"] == agent


@every_card
def test_an_intugle_client_finds_its_own_card(connect, gateway, agent):
    card = connect("intugle", f"{agent}/intugle").raw("card")
    assert_names_no_backend(card, gateway)
    assert card["capabilities"]["streaming"] is True
    [interface] = card["supported_interfaces"]
    assert interface["url"].rstrip("/") == f"{gateway.base(agent)}/intugle"
    [scheme] = card["security_schemes"].values()
    assert scheme["http_auth_security_scheme"]["scheme"].lower() == "bearer"


@pytest.mark.direct
@pytest.mark.parametrize("agent", SDK_AGENTS)
@sdk_clients
def test_the_extended_card_has_the_agents_further_skills(connect, client, agent):
    assert skills(connect(client, agent).raw("extended_card")) == ["scenarios", "extended"]


@pytest.mark.parametrize("agent", SDK_AGENTS)
@sdk_clients
def test_the_extended_card_names_no_backend(connect, gateway, client, agent):
    assert_names_no_backend(connect(client, agent).raw("extended_card"), gateway)


@pytest.mark.parametrize("agent", ["star", "intugle"])
@sdk_clients
def test_a_missing_extended_card_is_refused(connect, client, agent):
    code = expect.EXTENDED_CARD_NOT_CONFIGURED if client == "py03" else expect.UNSUPPORTED_OPERATION
    with refused(code):
        connect(client, agent).raw("extended_card")


@every_card
@pytest.mark.parametrize("client", ["py1", "js"])
def test_the_sdk_verifies_the_signature(connect, gateway, client, agent):
    api = connect(client, agent)
    jwks = gateway.http.get(f"{gateway.url}/.well-known/jwks.json").raise_for_status().json()
    assert api.raw("verify_card", {"jwks": jwks, "changes": {}})["signatures"]
    with pytest.raises(ClientError, match="No valid signature"):
        api.raw("verify_card", {"jwks": jwks, "changes": {"name": "Someone else"}})
