"""The metrics, the alerts and the dashboard, against a real Prometheus."""

import json
import re
import shutil
import time
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml

from conftest import missing
from harness.binary import BINARY
from harness.deployment import DEPLOY, Prometheus, daemon, is_installed, output, prometheus

ALERTS = DEPLOY / "prometheus/alerts.yml"
ALERT_TESTS = DEPLOY / "prometheus/alerts.test.yml"


@pytest.fixture(autouse=True)
def tools() -> None:
    if not (is_installed("prometheus") and is_installed("promtool")):
        missing("Prometheus")


def test_promtool_accepts_the_config_and_its_rules(tmp_path: Path) -> None:
    shutil.copy(ALERTS, tmp_path)
    config = shutil.copy(DEPLOY / "compose/prometheus.yml", tmp_path)

    assert "1 rule files found" in output("promtool", "check", "config", config)
    assert "SUCCESS" in output("promtool", "check", "rules", "--lint-fatal", ALERTS)


def test_every_alert_fires_and_stays_quiet_when_it_should() -> None:
    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    alerts = [rule["alert"] for group in groups for rule in group["rules"]]
    tests = yaml.safe_load(ALERT_TESTS.read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]

    covered = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert covered == {(alert, fires) for alert in alerts for fires in [True, False]}
    assert "SUCCESS" in output("promtool", "test", "rules", ALERT_TESTS)


def dashboard_queries() -> set[str]:
    """With Grafana's variables filled in, as for all gateways."""
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    variables = {"$instance": ".*", "$__rate_interval": "10s", "$__range": "1h"}
    return {
        re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
        for panel in panels
        for target in panel.get("targets", [])
    }


def shows_something(server: Prometheus, query: str) -> bool:
    """NaN never counts. Nor does zero, except for failed calls: the demo's fallback saves them."""
    may_be_zero = 'outcome="failed"' in query
    return any(value > 0 or (value == 0 and may_be_zero) for value in server.values(query))


def test_every_dashboard_query_shows_something_during_the_demo(tmp_path: Path) -> None:
    with daemon([BINARY, "demo", "--stay"], tmp_path / "log", {"TMPDIR": str(tmp_path)}) as demo:
        admin_url = demo.logged(r"console +(http://[\d.:]+)")[1]
        with prometheus(tmp_path, {"gateway-1:8801": admin_url}) as server:
            blank = dashboard_queries()
            assert blank
            try:
                while blank:
                    blank = {it for it in blank if not shows_something(server, it)}
                    time.sleep(0.25)
            finally:
                print("Still blank:", *blank, sep="\n")
        with urlopen(f"{admin_url}/metrics") as reply:
            metrics = reply.read().decode()

    assert output("promtool", "check", "metrics", stdin=metrics) == ""
    # The alerts' unit tests make their own series, and would not notice a renamed metric.
    watched = set(re.findall(r"fuseline_\w+", ALERTS.read_text()))
    exported = set(re.findall(r"(?m)^fuseline_\w+", metrics))
    assert watched - exported <= {"fuseline_webhooks_total"}, "the demo has no webhook"
