"""The manual works as written. A new block is run unless `NOT_RUN` says why it cannot be."""

import json
import re
import shutil
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from conftest import CLAUDE, NODE, NODE_PACKAGES, missing
from harness import hotels
from harness.binary import BINARY, METADATA_OFF, REPOSITORY
from harness.issuer import issuing
from harness.manual import PAGES, Page, Reader

# By page, and how the block starts.
NOT_RUN = {
    ("README.md", "cargo "): "it builds; first_run.rs and demo.rs in tests/gateway/cli do the rest",
    ("docs/deployment.md", "docker "): "it needs a container engine",
    ("docs/deployment.md", "cd deploy/compose"): "it needs a container engine",
    ("docs/deployment.md", "kubectl "): "it needs a cluster",
    ("docs/deployment.md", "install "): "it changes the machine, and needs a running systemd",
    ("docs/drills.md", "loadtest/"): "a long benchmark; .ci/run has its quick form",
    ("docs/estimates.md", "cargo build"): "it builds, and downloads tokenizers",
    ("docs/install.md", "cargo install"): "it builds; tests/install tries each way",
    ("docs/install.md", "pipx install"): "it needs a wheel; tests/install tries each way",
    ("docs/install.md", "sha256sum"): "it changes the machine; tests/install tries the archive",
    ("docs/local-models.md", "examples/local-model/run"): "test_local_model.py runs it",
    ("docs/local-models.md", "OLLAMA_"): "it needs Ollama",
    ("docs/performance.md", "loadtest/"): "a long benchmark; .ci/run has its quick form",
    ("docs/prices.md", "python3 -m venv"): "it downloads packages, and rewrites the price table",
    ("docs/storage.md", "cargo test"): "it builds; tests/run runs these tests",
    ("examples/price-watch/README.md", "fuseline simulate"): "test_price_watch.py runs it",
}

SERVING = "server fuseline serve"
# Makes workflow $1, of tenant $2, and has it call until it is refused.
SPEND = """
spend() {
    envelope=$(fuseline mint --workflow "$1" --tenant "$2" --max-iterations 1)
    while curl -sf http://127.0.0.1:8800/v1/responses -H "x-fuseline-envelope: $envelope" \\
        -d '{"model": "demo", "input": "Hello"}'; do :; done
}
"""
AGENT = """
export OPENAI_API_KEY=sk-dummy
echo 'import openai; openai.responses.create(model="gpt-4.1", input="Hi")' >agent.py
"""
# What the prose of a section takes for granted.
GIVEN = {
    "README.md": {"what-it-does": AGENT},
    "docs/admin.md": {
        "admin-commands-and-api": f"""
            {SERVING}{SPEND}
            spend report-42 default
            spend report-42 acme
        """,
    },
    "docs/backup.md": {"backup-and-restore": f"{SERVING}{SPEND}spend report-42 default"},
    "docs/guides/ci.md": {"any-other-ci": AGENT},
    "docs/envelopes.md": {
        "child-envelopes-for-sub-agents": (
            f"{SERVING}; FUSELINE_ENVELOPE=$(fuseline mint --max-iterations 20)"
        ),
    },
    "docs/guides/backup.md": {"take-a-backup": f"{SERVING}{SPEND}spend report-42 default"},
    "docs/guides/production.md": {
        "2-write-the-config": "export OPENAI_API_KEY=sk-dummy ANTHROPIC_API_KEY=sk-dummy",
    },
    "docs/guides/upgrade.md": {"one-node": f"{SERVING}{SPEND}spend report-42 default"},
    "docs/idempotency.md": {
        "idempotency": f"""
            {SERVING}
            export OPENAI_BASE_URL=http://127.0.0.1:8800/v1 OPENAI_API_KEY=$(fuseline mint)
        """,
    },
    "docs/local-models.md": {"llamacpp": "server fuseline simulate --listen 127.0.0.1:8080"},
    "docs/oidc.md": {"trading-the-token": SERVING},
    "docs/tickets.md": {
        "approving-or-denying-a-ticket": f"""
            {SERVING}{SPEND}
            spend first default
            spend second default
            ids() {{ fuseline tickets --json | grep -oE '[0-9a-f]{{16}}-[0-9a-f]+'; }}
            until [ "$(ids | grep -c .)" = 2 ]; do sleep 0.01; done
            {{ read -r TICKET; read -r OTHER_TICKET; }} < <(ids)
        """,
    },
}

RUN, SHOWN = ("sh", "python", "js"), ("toml", "json", "yaml", "http", "text", "console", "")
BLOCKS = [block for page in PAGES for block in page.blocks()]
CONFIGS = [it for it in BLOCKS if it.language == "toml" and it.file in (None, "gateway.toml")]


def excuses(block):
    return [key for key in NOT_RUN if key[0] == block.page and block.text.startswith(key[1])]


def to_run(page):
    return [block for block in page.blocks() if block.language in RUN and not excuses(block)]


@pytest.fixture
def reader(tmp_path, simulator):
    """With no program that installs anything, or that could change this machine."""
    if NODE is None or not (NODE_PACKAGES / "jose").is_dir():
        missing("Node.js or the npm packages")
    names = ("cat", "cp", "curl", "grep", "mkdir", "mktemp", "sleep")
    tools = [shutil.which(it) or missing(it) for it in names]
    programs = [*map(Path, [NODE, CLAUDE, *tools]), NODE_PACKAGES / ".bin/codex"]
    (tmp_path / "node_modules").symlink_to(NODE_PACKAGES)
    with hotels.serving(json_replies=True, stateless=True) as server, issuing() as issuer:
        (tmp_path / "token").write_text(issuer.token())
        stand_ins = {f"https://api.{it}.com": simulator.url for it in ("openai", "anthropic")}
        stand_ins |= {"https://oidc.cluster.example": issuer.url}
        stand_ins |= {"/var/run/secrets/fuseline": str(tmp_path)}
        yield Reader(tmp_path, programs, stand_ins | {"https://hotels.example/mcp": server.url})


@pytest.mark.parametrize("page", [page for page in PAGES if to_run(page)], ids=str)
def test_the_commands_succeed_and_print_what_is_shown(page, reader):
    blocks = [block for block in page.blocks() if not excuses(block)]

    printed = reader.follow(blocks, GIVEN.get(page.name, {}))

    for block, shown in pairwise(blocks):
        if block.language in RUN and shown.language == "text":
            assert all(line in printed[block] for line in shown.text.splitlines()), str(shown)
    commands = "".join(block.text for block in blocks if block.language == "sh")
    assert all(block.file in commands for block in to_run(page) if block.file)


@pytest.mark.parametrize("block", CONFIGS, ids=str)
def test_a_config_sample_passes_check(block, tmp_path):
    """With one more upstream and route, so that a fragment is a whole file."""
    base = '[upstreams.base]\nprovider = "simulator"\n[[routes.base.targets]]\nupstream = "base"\n'
    (tmp_path / "gateway.toml").write_text(block.text + base)
    dummies = {"redis_url": "redis://store.example", "url": "https://hooks.example"}
    variables = re.findall(r'(\w+)_env = "(\w+)"', block.text)
    env = {name: dummies.get(key, name + "dummy" * 8) for key, name in variables}

    subprocess.run([BINARY, "check"], cwd=tmp_path, env=METADATA_OFF | env, check=True)


@pytest.mark.parametrize("block", [it for it in BLOCKS if it.language == "json"], ids=str)
def test_a_json_sample_is_an_object(block):
    assert isinstance(json.loads(block.text), dict)


def test_the_readmes_transcript_is_what_the_guides_agent_prints(reader):
    (transcript,) = [it for it in BLOCKS if it.language == "console"]
    command, *shown = transcript.text.splitlines()
    blocks = list(Page(REPOSITORY / "docs/guides/cap-one-agent.md").blocks())
    (run,) = [it for it in blocks if it.text.startswith(command.removeprefix("$ "))]

    *printed, _exit_code = reader.follow(blocks, {})[run].splitlines()

    def without_ids(lines):
        return [re.sub(r"run-\w+", "run-", line) for line in lines]

    assert without_ids(printed) == without_ids(shown)


def test_no_block_escapes_and_no_exception_is_stale():
    assert [str(block) for block in BLOCKS if block.language not in RUN + SHOWN] == []
    assert {key for block in BLOCKS for key in excuses(block)} == NOT_RUN.keys()
    sections = {(block.page, block.section) for block in BLOCKS}
    assert {(page, section) for page in GIVEN for section in GIVEN[page]} <= sections


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere(page):
    for link in page.links():
        file, _, anchor = link.partition("#")
        target = (page.path.parent / file).resolve() if file else page.path
        assert target.exists(), link
        assert not anchor or anchor in Page(target).anchors(), link


def test_every_reason_has_a_troubleshooting_entry_with_its_status():
    reasons = re.findall(r'= "(\w+)", (\d+), \w+;', (REPOSITORY / "src/error.rs").read_text())
    page = (REPOSITORY / "docs/troubleshooting.md").read_text()
    assert ("usd_spent", "400") in reasons
    assert sorted(re.findall(r"### `(\w+)`\n\nHTTP (\d+)", page)) == sorted(reasons)


def test_the_readme_links_every_page():
    pages = {page.name for page in PAGES if page.name.startswith("docs/")}
    assert pages <= set(Page(REPOSITORY / "README.md").links())
