"""The Helm chart, the systemd unit and the Compose file, as far as they go without a cluster."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml

from configs import SECRET, check
from processes import DEPLOY, GATEWAY, ROOT, run

CHART = DEPLOY / "helm/a2a-gateway"
EXAMPLE = ["--values", CHART / "example-values.yaml"]
EMBEDDED = "replicas=1,store.url=,store.config="
SENTINELS = 'store.url={redis://a:26379,redis://b:26379},store.config=sentinel_master = "main"'


def render(changes=""):
    manifests = run("helm", "template", "test", CHART, *EXAMPLE, "--set", changes)
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(manifests) if manifest}


@pytest.mark.parametrize("changes", ["", EMBEDDED, SENTINELS, "tls.enabled=false,adminHosts={a.b}"])
def test_the_chart_lints_and_its_configuration_passes(changes):
    run("helm", "lint", "--strict", CHART, *EXAMPLE, "--set", changes)
    check(render(changes)["ConfigMap"]["data"]["gateway.toml"], is_whole=True)


def test_the_grace_period_fits_the_drain():
    manifests = render("drainSeconds=900")
    server = tomllib.loads(manifests["ConfigMap"]["data"]["gateway.toml"])["server"]
    assert (server["drain_delay"], server["drain"]) == ("5s", "900s")
    assert (
        manifests["Deployment"]["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] > 905
    )


def test_the_budget_and_the_monitor_select_what_the_chart_makes():
    manifests = render()
    pod, admin = manifests["Deployment"]["spec"]["template"], manifests["Service"]
    for kind, target in [("PodDisruptionBudget", pod), ("ServiceMonitor", admin)]:
        wanted = manifests[kind]["spec"]["selector"]["matchLabels"]
        assert wanted.items() <= target["metadata"]["labels"].items()


def test_only_the_embedded_store_has_a_volume():
    assert "PersistentVolumeClaim" not in render()
    manifests = render(EMBEDDED)
    deployment, claim = manifests["Deployment"]["spec"], manifests["PersistentVolumeClaim"]
    assert deployment["strategy"] == {"type": "Recreate"}
    volume = deployment["template"]["spec"]["volumes"][-1]
    assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ("store.url=", "several replicas cannot share the embedded store"),
        ("store.url=file:state", "leave store.url empty"),
        ("tls.secretName=", "tls.secretName is required"),
        ("config=", "config is required"),
    ],
)
def test_the_chart_refuses(changes, reason):
    with pytest.raises(AssertionError, match=reason):
        render(changes)


def test_the_chart_names_this_version():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_unit_verifies_and_is_hardened(tmp_path):
    unit = tmp_path / "a2a-gateway.service"
    text = (DEPLOY / "systemd" / unit.name).read_text()
    unit.write_text(text.replace("/usr/local/bin/a2a-gateway", GATEWAY))
    # An unknown key is only a warning.
    assert unit.name not in run("systemd-analyze", "verify", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)


def test_the_compose_file_parses_and_what_it_mounts_exists():
    command = ["docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config"]
    services = json.loads(run(*command, "--format", "json", env={"JWT_SECRET": SECRET}))["services"]
    volumes = [volume for service in services.values() for volume in service.get("volumes", [])]
    mounted = [Path(volume["source"]) for volume in volumes if volume["type"] == "bind"]
    assert mounted
    assert [path for path in mounted if not path.exists()] == []
    samples = [service["command"] for service in services.values() if service.get("init")]
    for _, _, sample, *_ in samples:
        assert sample in run(GATEWAY, "demo", "--help")
