"""A reply that is replayed is, to an SDK and to its stream helper, the reply that it first got."""

from dataclasses import replace

import pytest

from harness.answer import Answer, ToolCall
from harness.clients import VARIANTS
from harness.conversation import Tool
from harness.gateway import Spend
from harness.replies import USAGE, says
from harness.sdks import SdkError

ANSWER = Answer("Let me look.", (ToolCall("Read", {"path": "Åland.md"}),))
TOOLS = [Tool("Read", {"type": "object"})]
SDKS = [variant for variant in VARIANTS if variant.sdk in ("openai_python", "anthropic_python")]


@pytest.mark.parametrize("client", SDKS, indirect=True, ids=str)
def test_a_repeat_is_free_and_a_changed_one_is_refused(client, gateway, provider, keys):
    envelope = keys.mint_with_pyjwt(max_iterations=1)
    provider.script(says(ANSWER))
    replies = []

    def keyed(call):
        params = call.params | {"extra_headers": {"Idempotency-Key": "step-1"}}
        replies.append(client.sdk(replace(call, params=params)))
        return replies[-1]

    def step(prompt):
        return replace(client, sdk=keyed).converse(gateway.url, envelope, tools=TOOLS).say(prompt)

    assert step("Find a ferry") == ANSWER
    assert step("Find a ferry") == ANSWER
    assert replies[0] == replies[1]

    with pytest.raises(SdkError) as raised:
        step("Find a flight")

    assert (raised.value.status, raised.value.error["reason"]) == (422, "idempotency_conflict")
    assert len(provider.requests) == 1
    assert gateway.spend(envelope) == Spend(1, USAGE)
