"""Keep-alives sent while a provider is silent upset no SDK, whatever comes after them."""

import pytest

from harness.answer import Answer
from harness.clients import STREAMING
from harness.faults import Fault, breaks
from harness.gateway import Upstream
from harness.replies import says
from harness.sdks import SdkError

pytestmark = pytest.mark.parametrize("client", STREAMING, indirect=True, ids=str)


@pytest.fixture
def gateway(start_gateway, simulator):
    settings = '[timeouts]\nheartbeat = "50ms"\n[retry]\nretries = 0\n'
    return start_gateway(Upstream(simulator.url), settings=settings)


def test_before_and_inside_an_answer(client, gateway, simulator, envelope):
    simulator.script(text="Slow answer.", delay_ms=200, pace_ms=150)

    assert client.converse(gateway.url, envelope).say("Hello") == Answer("Slow answer.")


def test_before_an_error(client, gateway, simulator, envelope):
    simulator.script(faults=[503], delay_ms=200)

    with pytest.raises(SdkError) as raised:
        client.converse(gateway.url, envelope).say("Hello")

    assert raised.value.error["reason"] == "upstreams_unavailable"


@pytest.mark.parametrize("delivery", ["live", "whole"])
def test_before_a_fallback(client, start_gateway, provider, fallback, envelope, delivery):
    # Under `whole` the silence may also follow content, which the client must never see.
    timeout, before = ("first_content", "FIRST") if delivery == "live" else ("idle", "SECOND")
    primary = Upstream(provider.url, timeouts={timeout: "150ms"})
    settings = '[timeouts]\nheartbeat = "30ms"\n'
    gateway = start_gateway(primary, Upstream(fallback.url), settings=settings, delivery=delivery)
    provider.script(breaks(Answer("FIRST SECOND"), Fault.STALLED, before=before))
    fallback.script(says(Answer("Rescued.")))

    assert client.converse(gateway.url, envelope).say("Hello") == Answer("Rescued.")


def test_between_content_and_an_error(client, start_gateway, provider, envelope):
    primary = Upstream(provider.url, timeouts={"idle": "150ms"})
    gateway = start_gateway(primary, settings='[timeouts]\nheartbeat = "30ms"\n')
    provider.script(breaks(Answer("FIRST SECOND"), Fault.STALLED, before="SECOND"))

    with pytest.raises(SdkError) as raised:
        client.converse(gateway.url, envelope).say("Hello")

    assert "The answer broke off" in raised.value.message
