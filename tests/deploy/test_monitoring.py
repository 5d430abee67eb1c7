"""The metrics, the alert rules and the dashboard, against a real Prometheus."""

import json
import re
import shutil
import socket
from contextlib import suppress

import httpx
import pytest
import yaml

from demo import request
from processes import DEPLOY, eventually, run, running

RULES = DEPLOY / "prometheus/alerts.yml"
DASHBOARD = (DEPLOY / "grafana/dashboard.json").read_text()
VARIABLES = {"$job": "a2a-gateway", "$agent": ".*", "$__rate_interval": "1m"}


def test_every_alert_passes_its_test():
    tests = RULES.with_name("alerts.test.yml")
    run("promtool", "test", "rules", tests)
    alerts = set(re.findall(r"alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", tests.read_text()))


def test_the_compose_files_prometheus_configuration(tmp_path):
    shutil.copy(RULES, tmp_path)
    run("promtool", "check", "config", shutil.copy(DEPLOY / "compose/prometheus.yml", tmp_path))


@pytest.fixture
def has_data(demo, tmp_path):
    """Whether a query gives a number, at a Prometheus that scrapes the demo."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    targets = [{"targets": [demo.admin.removeprefix("http://")]}]
    job = {"job_name": VARIABLES["$job"], "scrape_interval": "1s", "static_configs": targets}
    (tmp_path / "prometheus.yml").write_text(yaml.dump({"scrape_configs": [job]}))

    def has_data(query):
        for name, value in VARIABLES.items():
            query = query.replace(name, value)
        with suppress(httpx.ConnectError):
            url = f"http://{address}/api/v1/query"
            answer = httpx.get(url, params={"query": query}, trust_env=False)
            results = answer.json()["data"]["result"] if answer.is_success else []
            return any(result["value"][1] != "NaN" for result in results)

    flags = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]
    with running(tmp_path / "log", "prometheus", f"--web.listen-address={address}", *flags):
        yield has_data


def test_every_dashboard_query_has_data_from_a_demo_under_load(demo, has_data, serve_json):
    # By itself the demo has no reload, no issuer whose keys are fetched and no webhook.
    other = serve_json({"keys": []})
    demo.reconfigure(
        f'[push]\nallow_networks = ["127.0.0.1/32"]\n'
        f'[[auth.issuers]]\nname = "fetched"\njwks_url = "{other}"'
    )
    eventually("it reloads", lambda: "reloads_total" in demo.read("/metrics").text)
    notified = request("0.3", "echo hi")
    notified["params"]["configuration"] = {"pushNotificationConfig": {"url": other}}
    assert "result" in demo.call("intugle", notified).json()
    assert demo.call("nobody", notified).status_code == 404

    dashboard = json.loads(DASHBOARD)
    queries = [
        target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])
    ]
    queries += re.findall(r"label_values\((.*), \w+\)", DASHBOARD.replace('\\"', '"'))
    queries += re.findall(r"a2a_gateway_\w+", RULES.read_text())
    with demo.under_load():
        for query in queries:
            eventually(f"data for {query}", lambda query=query: has_data(query))
    assert not has_data("a2a_gateway_no_such_metric")
    run("promtool", "check", "metrics", stdin=demo.read("/metrics").text)
