"""examples/price-watch, run as its README says, but on free ports."""

import json
import re
import subprocess
import sys

import pytest

from harness.binary import REPOSITORY
from harness.run import User

EXAMPLE = REPOSITORY / "examples/price-watch"
SUMMARY = "The 07:45 ferry is down to 19 euros."
SEARCHED = "searched: Stockholm to Mariehamn"


@pytest.fixture
def watch(simulator, tmp_path):
    """Runs the agent, and also returns what reached the services."""
    simulator.script(text=SUMMARY)
    user = User(tmp_path, simulator.url, [])

    def run(condition):
        command = [sys.executable, EXAMPLE / "services.py", condition, "--port=0"]
        with subprocess.Popen(command, env={}, stdout=subprocess.PIPE, text=True) as services:
            try:
                config = (EXAMPLE / "gateway.toml").read_text()
                address = services.stdout.readline().strip()
                urls = {"8900": simulator.url, "8901": f"http://{address}"}
                config = re.sub(r"http://127\.0\.0\.1:(\d+)", lambda url: urls[url[1]], config)
                user.write("project/gateway.toml", config)
                finished = user.run([], [sys.executable, str(EXAMPLE / "agent.py")])
            finally:
                services.kill()
            return finished, services.stdout.read().splitlines()

    return run


def test_slow_services_and_a_retrying_client_send_one_notification(watch):
    finished, received = watch("slow")

    assert finished.code == 0
    assert "search: timed out, trying again" in finished.stdout
    assert "notify: timed out, trying again" in finished.stdout
    assert received == [SEARCHED, f"notified: {SUMMARY}"]
    assert '"decision":"replayed"' in finished.stderr


def test_with_the_search_down_none_is_sent_and_the_log_says_why(watch):
    finished, received = watch("search-down")

    assert finished.code != 0
    assert "search: 503" in finished.stdout
    assert set(received) == {SEARCHED}
    (refusal,) = map(json.loads, re.findall(r'\{"at":.*"decision":"refused".*', finished.stderr))
    assert (refusal["reason"], refusal["limit"]) == ("suppressed", "needs")
    assert "search" in refusal.values()
