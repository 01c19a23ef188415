"""The real model of examples/local-model answers when the primary is down."""

import json
import os
import re
import subprocess
import time
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.error import HTTPError

import pytest

from conftest import missing
from harness import binary
from harness.answer import Api, Usage
from harness.clients import VARIANTS
from harness.conversation import Tool
from harness.gateway import PROVIDER_KEY, Gateway, Spend
from harness.provider import Response
from harness.sdks import SdkError

EXAMPLE = binary.REPOSITORY / "examples/local-model"
INSTALLED = binary.REPOSITORY / "target/local-model/installed"

MODELS = {Api.MESSAGES: "claude-sonnet-4-6", Api.RESPONSES: "gpt-4.1"}
QUESTION = "What is the capital of France?"
TOO_LONG = "word " * 4000
SEARCH = Tool("search", {"type": "object", "properties": {"query": {"type": "string"}}})

pytestmark = pytest.mark.parametrize(
    "client",
    [variant for variant in VARIANTS if variant.api in MODELS and variant.sdk != "openai_node"],
    ids=str,
    indirect=True,
)


@dataclass(frozen=True)
class LlamaServer:
    url: str

    def ask(self, text, **params):
        """The server's own reply to a prompt, or its own error."""
        body = json.dumps({"messages": [{"role": "user", "content": text}], **params}).encode()
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(f"{self.url}/v1/chat/completions", body, headers)
        try:
            with urllib.request.urlopen(request) as reply:
                return json.load(reply)
        except HTTPError as error:
            with error:
                return json.load(error)

    def tokens_generated(self):
        with urllib.request.urlopen(f"{self.url}/metrics") as reply:
            metrics = reply.read().decode()
        return int(re.search(r"(?m)^llamacpp:tokens_predicted_total (\d+)$", metrics)[1])


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not INSTALLED.exists():
        missing("The model that `examples/local-model/run install` fetches with micromamba")
    log = tmp_path_factory.mktemp("llama") / "log"
    command = [EXAMPLE / "run", "--port", "0", "--threads", "1", "--temp", "0", "--metrics"]
    with log.open("wb") as sink:
        process = subprocess.Popen(command, env={"PATH": os.defpath}, stdout=sink, stderr=sink)
    try:
        # It says this only once the model has loaded.
        while not (ready := re.search(rb"server is listening on (http\S+)\s", log.read_bytes())):
            assert process.poll() is None, log.read_text(errors="replace")
            time.sleep(0.01)
        yield LlamaServer(ready[1].decode())
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def start_sample(llama, provider, keys, tmp_path):
    """Starts a gateway on the sample config, with a mock that is down as both primaries."""
    down = Response([b'{"error":{"message":"Down for maintenance."}}'], status=503)
    provider.script(*[lambda _: down] * 10)
    primary = f'base_url = "{provider.url}/v1"\n'
    local_edits = {
        "127.0.0.1:8800": "127.0.0.1:0",
        "127.0.0.1:8801": "127.0.0.1:0",
        "../../target/local-model-state": "state",
        "[upstreams.anthropic]\n": f"[upstreams.anthropic]\n{primary}",
        "[upstreams.openai]\n": f"[upstreams.openai]\n{primary}",
        "http://127.0.0.1:8080": llama.url,
    }
    env = {"ANTHROPIC_API_KEY": PROVIDER_KEY, "OPENAI_API_KEY": PROVIDER_KEY}

    with ExitStack() as stack:

        def start(edits=None):
            text = (EXAMPLE / "gateway.toml").read_text()
            for old, new in (local_edits | (edits or {})).items():
                assert old in text
                text = text.replace(old, new)
            config = tmp_path / "gateway.toml"
            config.write_text(f"{text}[retry]\nretries = 0\n{keys.config()}")
            log = tmp_path / "log"
            serve = binary.serve(["--config", config], log, '"listening"', env)
            ports = json.loads(stack.enter_context(serve))
            return Gateway(f"http://{ports['listen']}", f"http://{ports['admin_listen']}", log)

        yield start


def test_it_answers_and_is_charged_what_it_counted(client, llama, provider, start_sample, envelope):
    gateway = start_sample()
    # This also fills the server's prompt cache, whose tokens must be charged all the same.
    prompt_tokens = llama.ask(QUESTION, max_tokens=1)["usage"]["prompt_tokens"]
    before = llama.tokens_generated()

    answer = client.converse(gateway.url, envelope, model=MODELS[client.api]).say(QUESTION)

    assert "Paris" in answer.text
    assert answer.finished
    assert [request.api for request in provider.requests] == [client.api]
    usage = Usage(prompt_tokens, llama.tokens_generated() - before)
    assert gateway.spend(envelope) == Spend(1, usage)


def test_context_too_long_keeps_its_status_and_message(client, llama, start_sample, envelope):
    # With its window declared, the target would be skipped without being asked.
    gateway = start_sample({", context = 2048": ""})
    own = llama.ask(TOO_LONG)["error"]
    assert own["type"] == "exceed_context_size_error"

    with pytest.raises(SdkError) as raised:
        client.converse(gateway.url, envelope, model=MODELS[client.api]).say(TOO_LONG)

    error = raised.value.error
    assert raised.value.status == own["code"] == 400
    assert own["message"] in error["message"]
    assert error["type"] == "invalid_request_error"
    if client.api is Api.MESSAGES:
        assert error["message"].startswith("prompt is too long")
    else:
        assert error["code"] == "context_length_exceeded"
    assert gateway.spend(envelope) == Spend(0, Usage(0, 0))


def test_a_request_with_tools_never_reaches_it(client, llama, start_sample, envelope):
    gateway = start_sample()
    before = llama.tokens_generated()
    conversation = client.converse(gateway.url, envelope, model=MODELS[client.api], tools=[SEARCH])

    with pytest.raises(SdkError) as raised:
        conversation.say(QUESTION)

    assert raised.value.status == 503
    assert raised.value.error["reason"] == "upstreams_unavailable"
    assert re.search(r"local.*tools", raised.value.error["message"])
    assert llama.tokens_generated() == before
    assert gateway.spend(envelope) == Spend(0, Usage(0, 0))
