"""When a provider's stream breaks, an SDK gets one whole answer or raises. It never gets half."""

import pytest

from harness.answer import Answer, ToolCall
from harness.clients import STREAMING
from harness.conversation import Tool
from harness.faults import Fault, breaks
from harness.gateway import FALL_BACK_AT_ONCE, Upstream
from harness.replies import says
from harness.sdks import SdkError

pytestmark = pytest.mark.parametrize("client", STREAMING, indirect=True, ids=str)
every_fault = pytest.mark.parametrize("fault", Fault)

PAY = Tool("pay", {"type": "object", "properties": {"amount": {"type": "integer"}}})
# The mock sends six characters in each event. Gemini alone sends a tool call in one piece.
DOOMED = Answer("FIRST SECOND THIRD", (ToolCall(PAY.name, {"amount": 7_000_000, "to": "@"}),))
FIRST_CONTENT, MID_TEXT, MID_ARGUMENTS = "FIRST", "SECOND", "@"
RESCUE = Answer("Another answer.", (ToolCall(PAY.name, {"amount": 12}),))

CAUSES = {
    Fault.RESET: "the connection broke",
    Fault.ENDED_EARLY: "the reply ended before the answer was complete",
    Fault.STALLED: "silent for longer than the `idle` timeout",
    Fault.GARBLED: "the reply was garbled",
    Fault.ERROR_EVENT: "provider error",
}


@pytest.fixture
def ask(client, start_gateway, provider, fallback, envelope):
    """Makes one call whose primary breaks and whose fallback is healthy."""

    def ask(fault, before, delivery):
        # Only the timeout under test is short, so that a slow machine trips no other.
        timeout = "first_content" if before == FIRST_CONTENT else "idle"
        timeouts = {timeout: "100ms"} if fault is Fault.STALLED else {}
        primary = Upstream(provider.url, timeouts=timeouts)
        gateway = start_gateway(
            primary, Upstream(fallback.url), settings=FALL_BACK_AT_ONCE, delivery=delivery
        )
        provider.script(breaks(DOOMED, fault, before=before))
        fallback.script(says(RESCUE))
        return client.converse(gateway.url, envelope, tools=[PAY]).say("Pay the bill.")

    return ask


def assert_broke_off(error, fault):
    assert error.error["reason"] == "upstreams_unavailable"
    assert "The answer broke off" in error.message
    assert CAUSES[fault] in error.message


@every_fault
def test_before_content_only_the_fallback_is_heard(ask, fault):
    assert ask(fault, FIRST_CONTENT, "live") == RESCUE


@every_fault
def test_after_content_live_delivery_raises(ask, fault, fallback):
    with pytest.raises(SdkError) as raised:
        ask(fault, MID_TEXT, "live")

    assert_broke_off(raised.value, fault)
    assert fallback.requests == []


@every_fault
def test_after_content_whole_delivery_gives_one_answer(ask, fault):
    assert ask(fault, MID_TEXT, "whole") == RESCUE


def test_inside_tool_arguments_live_delivery_raises(ask, fallback):
    with pytest.raises(SdkError) as raised:
        ask(Fault.ENDED_EARLY, MID_ARGUMENTS, "live")

    assert_broke_off(raised.value, Fault.ENDED_EARLY)
    assert fallback.requests == []


def test_inside_tool_arguments_whole_delivery_gives_one_call(ask):
    assert ask(Fault.ENDED_EARLY, MID_ARGUMENTS, "whole") == RESCUE
