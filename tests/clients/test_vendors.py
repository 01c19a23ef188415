"""The strict mocks can fail: each takes a sound request, and refuses it with one fault put in."""

import json
import urllib.request
from copy import deepcopy
from urllib.error import HTTPError

import pytest

from harness.answer import Answer, Api
from harness.rules import Rejected
from harness.vendors import ANTHROPIC, DEEPSEEK, MISTRAL, OPENAI_CHAT, OPENAI_RESPONSES, Strict

SIGNED = {"seal": "Hmm."}
ID = "abcdefghi"
USER = {"role": "user", "content": "Hello"}
CALL = {"id": ID, "type": "function", "function": {"name": "look", "arguments": "{}"}}
THINKING = {"type": "thinking", "thinking": "Hmm.", "signature": "seal"}
USE = {"type": "tool_use", "id": ID, "name": "look", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": ID, "content": "Seen"}
TEXT = {"type": "text", "text": "Go on"}
SOUND = {
    Api.CHAT: {
        "model": "o3",
        "reasoning_effort": "low",
        "tools": [{"type": "function", "function": {"name": "look"}}],
        "tool_choice": "auto",
        "messages": [
            USER,
            {"role": "assistant", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": ID, "content": "Seen"},
        ],
    },
    Api.RESPONSES: {
        "tools": [{"type": "function", "name": "look"}],
        "input": [
            USER,
            {"type": "reasoning", "id": "rs_1", "encrypted_content": "seal"},
            {"type": "function_call", "id": "fc_1", "call_id": ID} | CALL["function"],
            {"type": "function_call_output", "call_id": ID, "output": "Seen"},
        ],
    },
    Api.MESSAGES: {
        "max_tokens": 2048,
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "tools": [{"name": "look", "input_schema": {"type": "object"}}],
        "messages": [
            USER,
            {"role": "assistant", "content": [THINKING, USE]},
            {"role": "user", "content": [RESULT]},
        ],
    },
}
GONE = object()
# Where the fault goes, what is put there, and what the refusal says.
FAULTS = {
    OPENAI_CHAT: [
        ("system", "Hi", "unknown field"),
        ("max_tokens", 99, "max_tokens is unsupported"),
        ("temperature", 0.5, "temperature"),
        ("stream_options", {}, "needs stream"),
        ("stop", list("abcde"), "over 4 stops"),
        ("stop", ["."], "stop is unsupported"),
        ("tools", GONE, "tool_choice without tools"),
        ("tools", [], "tools is empty"),
        ("tool_choice", {"function": {"name": "other"}}, "undeclared"),
        ("tools.0.function.name", "a.b", "tool name"),
        ("messages.1.reasoning_content", "Hmm.", "unknown field"),
        ("messages.1.tool_calls.0.id", "x" * 41, "call id"),
        ("messages.1.tool_calls.0.function.arguments", {}, "not a string"),
        ("messages.1", GONE, "has no call"),
        ("messages.2", USER, "has no result"),
        ("messages.2.content", [{"type": "image_url"}], "out of place"),
    ],
    DEEPSEEK: [("messages.1.reasoning_content", GONE, "reasoning_content is missing")],
    MISTRAL: [
        ("max_completion_tokens", 99, "not permitted"),
        ("messages.1.tool_calls.0.id", "call_1234", "call id"),
    ],
    OPENAI_RESPONSES: [
        ("stop", ["."], "unknown field"),
        ("max_output_tokens", 15, "below 16"),
        ("previous_response_id", "resp_1", "not_found"),
        ("tools.0", {"type": "function", "function": {}}, "unknown field"),
        ("input.0.content", [TEXT], "out of place"),
        ("input.1.encrypted_content", "forged", "invalid_encrypted_content"),
        ("input.2", USER, "without its next item"),
        ("input.2.call_id", "x" * 65, "call id"),
        ("input.3.call_id", "fc_1", "has no call"),
        ("input.3", GONE, "has no result"),
    ],
    ANTHROPIC: [
        ("stop", ["."], "unknown field"),
        ("max_tokens", GONE, "required"),
        ("max_tokens", 1024, "budget_tokens"),
        ("thinking.budget_tokens", 1023, "budget_tokens"),
        ("temperature", 1.5, "above 1"),
        ("tool_choice", {"type": "any"}, "forced tool"),
        ("tools.0.input_schema", {}, "input_schema"),
        ("messages.0.role", "system", "unknown role"),
        ("messages.0.content", [TEXT | {"text": ""}], "text block is empty"),
        ("messages.1.content.0.signature", "", "invalid signature"),
        ("messages.1.content.0.thinking", "Edited.", "invalid signature"),
        ("messages.1.content.0", GONE, "lacks a thinking block"),
        ("messages.1.content.1.id", "call:1", "call id"),
        ("messages.1.content.1.input", "{}", "not an object"),
        ("messages.1.content.1", TEXT, "has no call"),
        ("messages.2.content", [TEXT, RESULT], "has no result"),
        ("messages.2", GONE, "prefill"),
    ],
}


@pytest.mark.parametrize(
    ("vendor", "path", "value", "refusal"),
    [
        pytest.param(vendor, *fault, id=f"{vendor}-{fault[0]}")
        for vendor, faults in FAULTS.items()
        for fault in faults
    ],
)
def test_one_fault_is_refused(vendor, path, value, refusal):
    body = deepcopy(SOUND[vendor.api])
    if vendor is DEEPSEEK:
        body["messages"][1]["reasoning_content"] = "Hmm."
    vendor.check(body, SIGNED)

    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    holder = body
    for key in parents:
        holder = holder[key]
    if value is GONE:
        del holder[last]
    else:
        holder[last] = value

    with pytest.raises(Rejected, match=refusal):
        vendor.check(body, SIGNED)


def test_a_refusal_is_a_400_and_is_remembered(provider):
    anthropic = Strict(provider, ANTHROPIC)
    anthropic.script(Answer("Never said."))
    signed_elsewhere = json.dumps(SOUND[Api.MESSAGES]).encode()

    with pytest.raises(HTTPError, match="400") as refused:
        urllib.request.urlopen(f"{provider.url}/v1/messages", signed_elsewhere)

    refused.value.close()
    assert anthropic.refusals == ["Rejected('invalid signature')"]
