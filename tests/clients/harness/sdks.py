"""The official SDKs behind one signature, each set up with a base URL and a key and nothing else.

A call returns what the SDK gave its user, as JSON: every event when a stream is iterated, and
otherwise one reply.
"""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import anthropic
import openai
from google import genai

from harness.answer import Api, Json


class Mode(StrEnum):
    PLAIN = "plain"
    ITERATED = "iterated"
    # The SDK's `.stream()` helper, which is far stricter about the order of events.
    ASSEMBLED = "assembled"


@dataclass(frozen=True)
class Call:
    url: str
    key: str
    api: Api
    mode: Mode
    params: Json


@dataclass
class SdkError(Exception):
    """An SDK's own API error. `error` is the object that the reply held under that key."""

    kind: str
    status: int | None
    message: str
    error: Json


Sdk = Callable[[Call], list[Json]]


def openai_python(call: Call) -> list[Json]:
    with openai.OpenAI(base_url=f"{call.url}/v1", api_key=call.key) as client:
        try:
            if call.api is Api.CHAT:
                return _create(client.chat.completions, "get_final_completion", call)
            return _create(client.responses, "get_final_response", call)
        except openai.APIError as error:
            status = getattr(error, "status_code", None)
            raise SdkError(type(error).__name__, status, str(error), _json(error.body)) from error


def anthropic_python(call: Call) -> list[Json]:
    with anthropic.Anthropic(base_url=call.url, api_key=call.key) as client:
        try:
            return _create(client.messages, "get_final_message", call)
        except anthropic.APIStatusError as error:
            body = _json(error.body).get("error", {})
            raise SdkError(type(error).__name__, error.status_code, str(error), body) from error


def google_genai(call: Call) -> list[Json]:
    with genai.Client(api_key=call.key, http_options={"base_url": call.url}) as client:
        try:
            if call.mode is Mode.PLAIN:
                replies = [client.models.generate_content(**call.params)]
            else:
                replies = list(client.models.generate_content_stream(**call.params))
        except genai.errors.APIError as error:
            body = _json(error.details).get("error", {})
            raise SdkError(type(error).__name__, error.code, str(error), body) from error
    return [reply.model_dump(exclude_none=True) for reply in replies]


@contextmanager
def openai_node(node: str, packages: Path) -> Iterator[Sdk]:
    """The `openai` npm package, in one Node.js process that serves every call."""
    command = [node, str(Path(__file__).with_name("openai.cjs"))]
    env = {"NODE_PATH": str(packages)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, encoding="utf-8") as process:

        def send(call: Call) -> list[Json]:
            assert process.stdin is not None
            assert process.stdout is not None
            print(json.dumps(vars(call)), file=process.stdin, flush=True)
            outcome = json.loads(process.stdout.readline())
            if "crash" in outcome:
                raise RuntimeError(outcome["crash"])
            if "failure" in outcome:
                raise SdkError(**outcome["failure"])
            return list(outcome["replies"])

        try:
            yield send
        finally:
            process.kill()


def _create(resource: Any, final_reply: str, call: Call) -> list[Json]:
    match call.mode:
        case Mode.PLAIN:
            replies = [resource.create(**call.params)]
        case Mode.ITERATED:
            replies = list(resource.create(**call.params, stream=True))
        case Mode.ASSEMBLED:
            with resource.stream(**call.params) as stream:
                replies = [getattr(stream, final_reply)()]
    return [reply.model_dump(exclude_none=True, warnings=False) for reply in replies]


def _json(body: object) -> Json:
    return body if isinstance(body, dict) else {}
