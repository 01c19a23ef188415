"""What the official SDKs make of a reply from which forbidden calls were taken."""

import json

import pytest

from harness.answer import Answer, ToolCall
from harness.conversation import Tool
from harness.gateway import Spend
from harness.replies import USAGE, says
from harness.sdks import SdkError

READ = ToolCall("Read", {"path": "Åland.md"})
GREP = ToolCall("Grep", {"pattern": "ferry"})
WRITE = ToolCall("Write", {"path": "booking.md"})
TOOLS = [Tool(call.name, {"type": "object"}) for call in (WRITE, READ, GREP)]


@pytest.fixture
def read_only(keys):
    return keys.mint_with_pyjwt(max_iterations=100, read_only_from=1)


def test_a_renumbered_reply_assembles_to_the_allowed_calls(client, gateway, provider, read_only):
    provider.script(
        says(Answer("Let me look.", (WRITE, READ, WRITE, GREP, WRITE))),
        says(Answer(calls=(WRITE, GREP))),
        says(Answer("Done.")),
    )
    conversation = client.converse(gateway.url, read_only, tools=TOOLS)

    assert conversation.say("Book a ferry") == Answer("Let me look.", (READ, GREP))
    assert conversation.report("a timetable", "one match") == Answer(calls=(GREP,))
    assert conversation.report("one match") == Answer("Done.")
    assert WRITE.name not in json.dumps([request.body for request in provider.requests])


def test_a_forbidden_call_alone_is_raised_and_not_retried(client, gateway, provider, read_only):
    provider.script(says(Answer(calls=(WRITE,))))

    with pytest.raises(SdkError) as raised:
        client.converse(gateway.url, read_only, tools=TOOLS).say("Book a ferry")

    assert (raised.value.status, raised.value.error["reason"]) == (400, "tool_forbidden")
    assert len(provider.requests) == 1
    assert gateway.spend(read_only) == Spend(1, USAGE)


def test_a_forbidden_call_after_text_is_raised_too(client, gateway, provider, read_only):
    provider.script(says(Answer("I will book it.", (WRITE,))))

    with pytest.raises(SdkError) as raised:
        client.converse(gateway.url, read_only, tools=TOOLS).say("Book a ferry")

    assert raised.value.error["reason"] == "tool_forbidden"
    assert len(provider.requests) == 1
