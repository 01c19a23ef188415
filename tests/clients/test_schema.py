"""The config's JSON Schema, judged by an independent validator and by `fuseline check`."""

import json
import re
import subprocess
import tomllib

import pytest
from jsonschema import Draft7Validator

from harness.binary import BINARY, METADATA_OFF, REPOSITORY
from harness.manual import PAGES

TEXT = (REPOSITORY / "gateway.schema.json").read_text()
VALIDATOR = Draft7Validator(json.loads(TEXT))

SAMPLES = [
    block
    for page in PAGES
    for block in page.blocks()
    if block.language == "toml" and block.file in (None, "gateway.toml")
]
SHIPPED = [
    REPOSITORY / "gateway.toml",
    *REPOSITORY.glob("examples/*/gateway.toml"),
    *REPOSITORY.glob("deploy/**/gateway.toml"),
]
BASE = '[upstreams.base]\nprovider = "simulator"\n[[routes.base.targets]]\nupstream = "base"\n'


def errors(text):
    return [error.message for error in VALIDATOR.iter_errors(tomllib.loads(text))]


def test_the_kept_schema_is_current():
    """After a change to the config's types, run `fuseline schema > gateway.schema.json`."""
    Draft7Validator.check_schema(VALIDATOR.schema)
    assert subprocess.check_output([BINARY, "schema"], text=True) == TEXT


@pytest.mark.parametrize("block", SAMPLES, ids=str)
def test_the_manuals_samples_are_valid(block):
    assert errors(block.text) == []


@pytest.mark.parametrize("path", SHIPPED, ids=lambda it: str(it.relative_to(REPOSITORY)))
def test_the_shipped_configs_are_valid(path):
    assert errors(path.read_text()) == []


def test_every_price_in_the_catalogue_is_a_valid_entry():
    entry = Draft7Validator(VALIDATOR.schema["properties"]["prices"]["additionalProperties"])
    catalogue = tomllib.loads((REPOSITORY / "src/config/prices/catalogue.toml").read_text())
    prices = [it for it in tables(catalogue) if {"input", "output", "context_window"} <= it.keys()]
    assert len(prices) > 100
    for price in prices:
        entry.validate(json.loads(json.dumps(price, default=str)))


def tables(table):
    yield table
    for value in table.values():
        if isinstance(value, dict):
            yield from tables(value)


@pytest.mark.parametrize(
    ("line", "is_valid"),
    [
        ("server.drain = '1m 30s'", True),
        ("server.drain = '0'", True),
        ("server.drain = 30", False),
        ("server.drain = '30'", False),
        ("server.listen = 'localhost'", False),
        ("server.lisen = '127.0.0.1:1'", False),
        ("limits.event = '1.5 mib'", True),
        ("limits.event = 4096", True),
        ("limits.event = '4 pages'", False),
        ("limits.connections = 0", False),
        ("breaker.failure_ratio = 1", True),
        ("breaker.failure_ratio = 1.5", False),
        ("retry.retries = 256", False),
        ("loops.repeats = 1", False),
        ("envelope.mode = 'watch'", False),
        ("envelope.keys = [{ kid = 'k', alg = 'HS256', secret_env = 'S', issuer = 'me' }]", True),
        ("envelope.keys = [{ alg = 'HS256', secret_env = 'S' }]", False),
        ("tenants.acme = { max_usd = 5, period = 'month' }", True),
        ("tenants.acme = { max_usd = -5 }", False),
        ("tenants.acme = { period = 'week' }", False),
        ("upstreams.other = { provider = 'opnai' }", False),
        ("upstreams.other = { provider = 'openai', quirks.tool_ids = 'long' }", False),
        ("routes.other = { delivery = 'whole' }", False),
        ("prices.m = { input = 1, output = 2, cache_reads = 1 }", False),
    ],
)
def test_the_schema_and_the_gateway_agree(line, is_valid, tmp_path):
    text = f"{line}\n{BASE}"
    (tmp_path / "gateway.toml").write_text(text)
    env = METADATA_OFF | {"S": "dummy" * 8}
    check = subprocess.run([BINARY, "check"], cwd=tmp_path, env=env, check=False)
    assert (errors(text) == [], check.returncode == 0) == (is_valid, is_valid)


def test_the_manual_names_every_key():
    manual = "".join(page.path.read_text() for page in PAGES)
    words = set(re.findall(r"\w+", manual))
    keys = {key for it in tables(VALIDATOR.schema) for key in it.get("properties", ())}
    # The manual says once that every `*_env` key has a `*_file` twin.
    twins = {key for key in keys if key.removesuffix("_file") + "_env" in keys}
    assert keys - twins - words == set()
