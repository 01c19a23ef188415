"""The steps of examples/ci/agent.yml, run as a GitHub runner would, against the simulator."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
import yaml

from harness.answer import Json
from harness.binary import BINARY, REPOSITORY
from harness.deployment import daemon, output, until
from harness.manual import Page
from harness.simulator import Simulator

WORKFLOW = yaml.safe_load((REPOSITORY / "examples/ci/agent.yml").read_text())
# The first two check out the repository and install a wheel, which tests/install tries.
STEPS = WORKFLOW["jobs"]["agent"]["steps"][2:]
AGENT = (Path(__file__).parent / "programs/with_urllib.py").read_text()
SHELLS = {None: ["bash", "-e"], "python": [sys.executable]}


class Job:
    def __init__(self, folder: Path, provider_url: str) -> None:
        self.folder, self.key = folder, "sk-dummy"
        self.failed_with, self.log = 0, ""
        (folder / "bin").mkdir()
        (folder / "bin/fuseline").symlink_to(BINARY)
        (folder / "bin/python3").symlink_to(sys.executable)
        self._environment = {
            "PATH": f"{folder}/bin:{os.defpath}",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "RUNNER_TEMP": str(folder),
            "GITHUB_STEP_SUMMARY": str(folder / "summary"),
            "GITHUB_OUTPUT": str(folder / "outputs"),
            "OPENAI_BASE_URL": f"{provider_url}/v1",
        }

    def run(
        self,
        calls: int,
        then: str = "",
        meanwhile: Callable[[subprocess.Popen[bytes]], None] = lambda _: None,
    ) -> None:
        """The agent makes `calls` calls, and then runs the code in `then`."""
        (self.folder / "agent.py").write_text(f"import sys; sys.argv += ['{calls}']\n{AGENT}{then}")
        (self.folder / "outputs").touch()
        for step in STEPS:
            if self.failed_with and step.get("if") != "always()":
                continue
            (self.folder / "step").write_text(step["run"])
            command = [*SHELLS[step.get("shell")], "step"]
            secrets = dict.fromkeys(step.get("env", []), self.key)
            with daemon(command, self.folder / "log", self._environment | secrets) as running:
                if step is STEPS[0]:
                    meanwhile(running.process)
                code = running.process.wait()
            assert code == 0 or step is STEPS[0], step["name"]
            self.failed_with = self.failed_with or code
            self.log += self.read("log")

    def read(self, name: str) -> str:
        return (self.folder / name).read_text()

    def report(self) -> Json:
        return dict(json.loads(self.read("fuseline.json")))


@pytest.fixture
def job(tmp_path: Path, simulator: Simulator) -> Job:
    return Job(tmp_path, simulator.url)


def assert_the_cost_is_shown(job: Job, simulator: Simulator) -> None:
    usage = simulator.usage()
    # The list prices of gpt-4.1.
    billed = (usage.input * 2 + usage.output * 8) / 1e6

    assert billed > 0
    assert job.read("outputs") == f"usd={billed:.6f}\n"
    summary = job.read("summary").replace("\\", "")
    assert job.report()["workflow"] in summary
    assert "gpt-4.1" in summary


@pytest.mark.parametrize("code", [0, 7])
def test_the_job_ends_as_the_agent_does(code: int, job: Job, simulator: Simulator) -> None:
    job.run(calls=2, then=f"sys.exit({code})")

    assert job.failed_with == code
    assert "::error::" not in job.log
    assert_the_cost_is_shown(job, simulator)


def test_the_ceiling_fails_the_job_and_says_so(job: Job, simulator: Simulator) -> None:
    simulator.script(tokens=30_000)

    job.run(calls=100)

    assert job.failed_with == 3
    assert "::error::A limit stopped the agent: usd_spent\n" in job.log
    assert 1.5 < job.report()["used"]["usd"] <= 2
    assert_the_cost_is_shown(job, simulator)


def test_a_cancelled_job_has_its_summary(job: Job, simulator: Simulator) -> None:
    def cancel(step: subprocess.Popen[bytes]) -> None:
        until(lambda: "hanging" in job.read("log") or step.poll() is not None)
        step.send_signal(signal.SIGTERM)

    hang = "import signal; print('hanging', flush=True); signal.pause()"
    job.run(calls=1, then=hang, meanwhile=cancel)

    assert job.failed_with == 128 + signal.SIGTERM
    assert_the_cost_is_shown(job, simulator)


def test_a_killed_run_has_a_summary_and_does_not_pass_for_free(job: Job) -> None:
    def kill(step: subprocess.Popen[bytes]) -> None:
        until(lambda: output(BINARY, "runs", "--json", env={"HOME": str(job.folder)}).count("gpt"))
        os.killpg(step.pid, signal.SIGKILL)

    job.run(calls=1, then="import signal; signal.pause()", meanwhile=kill)

    assert job.report()["workflow"] in job.read("summary").replace("\\", "")
    assert job.read("outputs") == ""


def test_a_run_that_never_began_does_not_show_an_earlier_one(job: Job) -> None:
    job.run(calls=1)
    for name in ["summary", "outputs", "fuseline.json"]:
        (job.folder / name).unlink()
    # What GitHub gives for a secret that is not set.
    job.key = ""

    job.run(calls=1)

    assert job.failed_with == 1
    assert job.read("summary") == "The run left no report. The job's log says why.\n"
    assert job.read("outputs") == ""


def test_the_manual_shows_the_examples_own_steps() -> None:
    (shown,) = [
        it for it in Page(REPOSITORY / "docs/guides/ci.md").blocks() if it.language == "yaml"
    ]

    assert yaml.safe_load(shown.text) == STEPS[:2]
