"""Exported spans, as the official OTLP protobuf package reads them."""

import json
import time
import urllib.request
from dataclasses import replace

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness.answer import Answer, Api, ToolCall
from harness.clients import VARIANTS, Client
from harness.collector import collecting, values
from harness.conversation import Tool
from harness.gateway import PROVIDER_KEY, Upstream
from harness.provider import Response
from harness.replies import USAGE, fails, says
from harness.sdks import Mode, SdkError, openai_python

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
MARKER = "zebra-marker"
CHAT = Client(openai_python, Api.CHAT, Mode.PLAIN)
ONE_SDK_EACH = [it for it in VARIANTS if it.sdk != "openai_node" and it.mode is not Mode.ASSEMBLED]


@pytest.fixture
def collector():
    with collecting() as collector:
        yield collector


@pytest.fixture
def gateway(start_gateway, collector, provider, fallback):
    settings = f"""
        [retry]
        before_fallback = 0
        [telemetry]
        otlp_endpoint = "{collector.url}"
        [prices."*"]
        input = 1000
        output = 2000
        [services.hotels]
        base_url = "{provider.url}"
        api_key_env = "PROVIDER_KEY"
        read_only = ["POST /*"]
    """
    second = Upstream(fallback.url, preset="xai", model="spare")
    return start_gateway(Upstream(provider.url), second, settings=settings)


def post(url, envelope, body):
    headers = {"x-fuseline-envelope": envelope, "traceparent": f"00-{TRACE}-{CALLER}-01"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        return reply.headers["x-fuseline-request-id"]


def edited(reply, old, new):
    def edit(request):
        response = reply(request)
        chunks = [chunk.replace(old.encode(), new.encode()) for chunk in response.chunks]
        return replace(response, chunks=chunks)

    return edit


def assert_has(span, expected):
    """`None` stands for an attribute that is absent."""
    found = values(span.attributes)
    assert {key: found.get(key) for key in expected} == expected
    assert (span.status.code == Status.STATUS_CODE_ERROR) == ("error.type" in found)


def assert_family(call, attempts, requests):
    assert (call.kind, call.parent_span_id.hex()) == (Span.SPAN_KIND_SERVER, CALLER)
    for attempt, request in zip(attempts, requests, strict=True):
        assert (attempt.kind, attempt.parent_span_id) == (Span.SPAN_KIND_CLIENT, call.span_id)
        assert attempt.trace_id.hex() == call.trace_id.hex() == TRACE
        assert request.headers["traceparent"] == f"00-{TRACE}-{attempt.span_id.hex()}-01"
        assert attempt.start_time_unix_nano < attempt.end_time_unix_nano <= call.end_time_unix_nano


def assert_nothing_leaks(collector, envelope):
    for secret in (MARKER, PROVIDER_KEY, envelope):
        assert secret.encode() not in b"".join(collector.bodies)


def test_a_fallback_is_a_call_with_two_attempts(gateway, collector, provider, fallback, envelope):
    provider.script(fails(500, f"Could not read {MARKER}."))
    fallback.script(says(Answer(MARKER)))
    body = {"model": "first", "messages": [{"role": "user", "content": MARKER}]}
    began = time.time_ns()

    request_id = post(f"{gateway.url}/v1/chat/completions", envelope, body)

    call, failed, served = collector.spans(3)
    assert_family(call, [failed, served], provider.requests + fallback.requests)
    assert began < call.start_time_unix_nano < call.end_time_unix_nano < time.time_ns()
    assert [span.name for span in (call, failed, served)] == ["chat first"] * 2 + ["chat spare"]
    cost = pytest.approx((USAGE.input + 2 * USAGE.output) / 1000)
    shared = {
        "gen_ai.operation.name": "chat",
        "fuseline.request_id": request_id,
        "fuseline.tenant": "default",
        "fuseline.workflow": gateway.status(envelope)["workflow"],
        "fuseline.iteration": 1,
    }
    of_call = {
        "gen_ai.request.model": "first",
        "gen_ai.usage.input_tokens": None,
        "fuseline.reason": "ok",
        "fuseline.attempts": 2,
        "fuseline.upstream": "upstream-2",
        "fuseline.fallback": True,
        "fuseline.total_cost_usd": cost,
        "error.type": None,
    }
    of_failed = {
        "gen_ai.provider.name": "openai",
        "gen_ai.usage.input_tokens": 0,
        "http.response.status_code": 500,
        "fuseline.attempt": 1,
        "fuseline.fallback": False,
        "error.type": gateway.decision("failed")["reason"],
    }
    of_served = {
        "gen_ai.provider.name": "x_ai",
        "gen_ai.request.model": "spare",
        "server.address": "127.0.0.1",
        "server.port": int(fallback.url.rpartition(":")[2]),
        "fuseline.attempt": 2,
        "fuseline.cost_usd": cost,
        "error.type": None,
    }
    for span, own in [(call, of_call), (failed, of_failed), (served, of_served)]:
        assert_has(span, shared | own)
    [event] = [event for event in call.events if event.name == "fuseline.fell_back"]
    assert values(event.attributes)["fuseline.reason"] == of_failed["error.type"]
    resource = collector.exports()[0].resource_spans[0].resource
    assert values(resource.attributes)["service.name"] == "fuseline"
    assert_nothing_leaks(collector, envelope)


@pytest.mark.parametrize("client", ONE_SDK_EACH, ids=str, indirect=True)
def test_every_api_whole_or_streamed_gives_usage_and_no_content(
    client, gateway, collector, provider, envelope
):
    tool = Tool("search", {"type": "object", "properties": {"query": {"type": "string"}}})
    reply = says(Answer(MARKER, (ToolCall(tool.name, {"query": MARKER}),)))
    # The mock's Gemini replies name no model.
    provider.script(edited(reply, '"candidates"', '"modelVersion":"mock-model","candidates"'))

    client.converse(gateway.url, envelope, tools=[tool]).say(MARKER)

    call, attempt = collector.spans(2)
    streams = client.mode is not Mode.PLAIN
    expected = {
        "gen_ai.operation.name": "generate_content" if client.api is Api.GEMINI else "chat",
        "gen_ai.request.stream": streams,
        "gen_ai.response.model": "mock-model",
        "gen_ai.usage.input_tokens": USAGE.input,
        "gen_ai.usage.output_tokens": USAGE.output,
        "error.type": None,
    }
    assert_has(attempt, expected)
    assert ("gen_ai.response.time_to_first_chunk" in values(attempt.attributes)) == streams
    assert (call.parent_span_id, attempt.parent_span_id) == (b"", call.span_id)
    assert_nothing_leaks(collector, envelope)


def test_a_sentence_in_place_of_a_models_name_is_left_out(gateway, collector, provider, envelope):
    provider.script(edited(says(Answer("Hello")), "mock-model", f"You said {MARKER}"))

    CHAT.converse(gateway.url, envelope).say(MARKER)

    assert_has(collector.spans(2)[1], {"gen_ai.response.model": None, "error.type": None})
    assert_nothing_leaks(collector, envelope)


def test_a_refusal_is_a_call_without_attempts(gateway, collector, keys):
    spent = keys.mint_with_pyjwt(max_iterations=0)

    with pytest.raises(SdkError):
        CHAT.converse(gateway.url, spent).say(MARKER)

    [call] = collector.spans(1)
    reasons = dict.fromkeys(["error.type", "fuseline.reason"], "iterations_spent")
    assert_has(call, reasons | {"fuseline.limit": "max_iterations", "fuseline.attempts": 0})
    assert_nothing_leaks(collector, spent)


def test_a_service_call_has_its_attempts_and_no_path(gateway, collector, provider, envelope):
    provider.script(fails(503, MARKER), lambda _: Response([json.dumps(MARKER).encode()]))

    post(f"{gateway.url}/services/hotels/{MARKER}?guest={MARKER}", envelope, {"guest": MARKER})

    call, failed, served = collector.spans(3)
    assert_family(call, [failed, served], provider.requests)
    assert (call.name, served.name) == ("POST /services/hotels", "POST")
    assert_has(call, {"fuseline.service": "hotels", "fuseline.reason": "ok", "error.type": None})
    assert_has(failed, {"http.response.status_code": 503, "error.type": "503"})
    assert_has(served, {"http.response.status_code": 200, "gen_ai.operation.name": None})
    assert_nothing_leaks(collector, envelope)
