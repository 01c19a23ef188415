"""Unmodified SDKs work through the gateway with a base URL and an envelope as their key."""

import json

import pytest

from harness.answer import Answer, ToolCall, Usage
from harness.conversation import Tool
from harness.gateway import PROVIDER_KEY, Spend, Upstream
from harness.replies import USAGE, fails, says
from harness.sdks import SdkError

GREETING = Answer('Grüße, 世界! 🌍 A "quoted" word,\n\ndata: and a line that looks like an event.')
WEATHER = Tool("get_weather", {"type": "object", "properties": {"city": {"type": "string"}}})
LOOKUPS = Answer(
    "Let me look.",
    (ToolCall(WEATHER.name, {"city": "Zürich"}), ToolCall(WEATHER.name, {"city": "Oslo"})),
)


def test_an_answer_arrives_whole_and_is_charged(client, gateway, provider, envelope):
    provider.script(says(GREETING))

    assert client.converse(gateway.url, envelope).say("Hello") == GREETING
    assert gateway.spend(envelope) == Spend(1, USAGE)


def test_the_provider_gets_its_own_key_and_never_the_envelope(client, gateway, provider, envelope):
    provider.script(says(GREETING))

    client.converse(gateway.url, envelope).say("Hello")

    [request] = provider.requests
    assert any(value.endswith(PROVIDER_KEY) for value in request.headers.values())
    assert envelope not in repr(request)


def test_a_tool_loop_sends_what_it_would_without_the_gateway(client, gateway, provider, keys):
    # Without a token ceiling, asking for a stream's usage is the only edit.
    envelope = keys.mint_with_pyjwt(max_iterations=100)
    forecast = Answer("Rain in Zürich, snow in Oslo.")
    provider.script(says(LOOKUPS), says(LOOKUPS, Usage(40, 20)), says(forecast, Usage(90, 9)))
    client.converse(provider.url, PROVIDER_KEY, tools=[WEATHER]).say("Weather?")

    conversation = client.converse(gateway.url, envelope, tools=[WEATHER])
    assert conversation.say("Weather?") == LOOKUPS
    assert conversation.report("12 mm of rain", "30 cm of snow") == forecast

    direct, first, second = provider.requests
    first.body.pop("stream_options", None)
    assert (first.path, first.body) == (direct.path, direct.body)
    assert "12 mm of rain" in json.dumps(second.body)
    assert "30 cm of snow" in json.dumps(second.body)
    assert gateway.spend(envelope) == Spend(2, Usage(130, 29))


def test_a_rate_limited_primary_goes_unnoticed(client, start_gateway, provider, fallback, envelope):
    gateway = start_gateway(Upstream(provider.url), Upstream(fallback.url))
    provider.script(*[fails(429, "Slow down.")] * 2)
    fallback.script(says(LOOKUPS))

    assert client.converse(gateway.url, envelope, tools=[WEATHER]).say("Weather?") == LOOKUPS
    assert (len(provider.requests), len(fallback.requests)) == (2, 1)
    assert gateway.spend(envelope) == Spend(1, USAGE)


def test_the_callers_own_mistake_comes_back_as_it_was(client, gateway, provider, envelope):
    provider.script(fails(400, "Temperature must be at most 2."))

    with pytest.raises(SdkError) as raised:
        client.converse(gateway.url, envelope).say("Hello")

    assert raised.value.status == 400
    assert raised.value.error["message"] == "Temperature must be at most 2."
    assert len(provider.requests) == 1
