"""An SDK's tool loop carries on through another vendor's API, and comes back."""

import json

import pytest

from harness.answer import Answer, Api, ToolCall, Usage
from harness.gateway import FALL_BACK_AT_ONCE, Spend
from harness.native import PROGRAMS
from harness.replies import USAGE, fails
from harness.vendors import DEEPSEEK, VENDORS, Strict

SYSTEM = "You plan trips."
QUESTION = 'Is it warmer in Zürich or in "東京"?'
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NAMES = ["get_weather", "get_time"]

FIRST = Answer("Let me look.", tuple(ToolCall(NAMES[0], {"city": c}) for c in ("Zürich", "東京")))
SECOND = Answer("", (ToolCall(NAMES[1], {"city": 'a "b"\n\\ 🌍'}), ToolCall(NAMES[1], {})))
THIRD = Answer("東京, by nine degrees.")

SETUP = {
    Api.CHAT: {
        "tools": [
            {"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in NAMES
        ]
    },
    Api.RESPONSES: {
        "instructions": SYSTEM,
        "store": False,
        "tools": [{"type": "function", "name": n, "parameters": SCHEMA} for n in NAMES],
    },
    Api.MESSAGES: {"system": SYSTEM, "tools": [{"name": n, "input_schema": SCHEMA} for n in NAMES]},
}
REASONING = {
    Api.CHAT: {"reasoning_effort": "medium"},
    Api.RESPONSES: {
        "reasoning": {"effort": "medium", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
    },
    Api.MESSAGES: {"thinking": {"type": "enabled", "budget_tokens": 2048}},
}


def exchanges(body):
    """Each call of a request's history with the result that its id leads to, in any API."""
    calls, results = {}, {}

    def visit(node):
        match node:
            case {"id": key, "function": {"name": name, "arguments": text}} | {
                "call_id": key,
                "name": name,
                "arguments": text,
            }:
                calls[key] = ToolCall(name, json.loads(text))
            case {"type": "tool_use", "id": key, "name": name, "input": arguments}:
                calls[key] = ToolCall(name, arguments)
            case (
                {"tool_call_id": key, "content": result}
                | {"call_id": key, "output": result}
                | {"tool_use_id": key, "content": result}
            ):
                results[key] = result if isinstance(result, str) else result[0]["text"]
        return node

    json.loads(json.dumps(body), object_hook=visit)
    return [(call, results[key]) for key, call in calls.items()]


@pytest.mark.parametrize("reasons", [False, True], ids=["direct", "reasoning"])
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("home", "away"), [(a, b) for a in VENDORS for b in VENDORS if a.api != b.api], ids=str
)
def test_the_primary_fails_on_turn_two(
    start_gateway, provider, fallback, envelope, home, away, streams, reasons
):
    primary, substitute = Strict(provider, home), Strict(fallback, away)
    primary.script(FIRST, fails(503, "Overloaded"), THIRD)
    substitute.script(SECOND)
    gateway = start_gateway(primary.upstream, substitute.upstream, settings=FALL_BACK_AT_ONCE)
    options = {"model": home.model} | SETUP[home.api] | (REASONING[home.api] if reasons else {})

    with PROGRAMS[home.api](gateway.url, envelope, streams=streams, **options) as program:
        if home.api is Api.CHAT:
            program.history.append({"role": "system", "content": SYSTEM})
        first = program.say(QUESTION)
        second = program.report(first, "4 °C", "13 °C")
        third = program.report(second, "noon", "no such city")

    assert primary.refusals + substitute.refusals == []
    received = [first, second, third]
    assert [Answer(it.text, it.calls) for it in received] == [FIRST, SECOND, THIRD]
    assert [it.usage for it in received] == [USAGE] * 3
    assert gateway.spend(envelope) == Spend(3, Usage(3 * USAGE.input, 3 * USAGE.output))

    [translated], [_, _, returned] = fallback.requests, provider.requests
    results = ["4 °C", "13 °C", "noon", "no such city"]
    history = list(zip(FIRST.calls + SECOND.calls, results, strict=True))
    assert exchanges(translated.body) == history[:2]
    assert exchanges(returned.body) == history
    for said in (SYSTEM, QUESTION, FIRST.text, SCHEMA, *NAMES):
        assert json.dumps(said, ensure_ascii=False) in substitute.asked(0)
    if away.api is Api.RESPONSES:
        # Both default to the opposite in the other APIs.
        assert translated.body["store"] is False
        assert [tool["strict"] for tool in translated.body["tools"]] == [False, False]

    # Reasoning returns to its maker. Only DeepSeek has a place for another's, and it is not text.
    assert bool(primary.signed) == (home is DEEPSEEK or (reasons and home.api is not Api.CHAT))
    for thought in list(primary.signed.values())[:1]:
        assert thought in primary.asked(2)
    for maker, other in [(primary, translated), (substitute, returned)]:
        shown = json.dumps(json.loads(json.dumps(other.body), object_hook=without_reasoning_field))
        for signature, thought in maker.signed.items():
            assert signature not in shown
            assert thought not in shown


def without_reasoning_field(fields):
    return {name: value for name, value in fields.items() if name != "reasoning_content"}
