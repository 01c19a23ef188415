"""Keep-alives sent while a provider is silent upset no SDK, whatever comes after them."""

import pytest

from harness.answer import Answer
from harness.clients import STREAMING
from harness.gateway import Upstream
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
