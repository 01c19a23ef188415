"""An SDK's call past its ceiling waits for a person, and the agent has no code for that."""

import hmac
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.answer import Answer
from harness.clients import VARIANTS
from harness.gateway import Upstream
from harness.provider import Provider, Response
from harness.replies import says
from harness.sdks import Mode, SdkError

SECRET = "a-dummy-secret-that-signs-the-webhooks"
SDKS = [variant for variant in VARIANTS if variant.sdk in ("openai_python", "anthropic_python")]

pytestmark = pytest.mark.parametrize("client", SDKS, indirect=True, ids=str)


@pytest.fixture
def receiver():
    with Provider() as receiver:
        receiver.script(*[lambda _: Response([b"{}"])] * 2)
        yield receiver


@pytest.fixture
def gateway(start_gateway, provider, receiver, tmp_path):
    (tmp_path / "url").write_text(receiver.url)
    (tmp_path / "secret").write_text(SECRET)
    webhook = f'url_file = "{tmp_path / "url"}"\nsecret_file = "{tmp_path / "secret"}"\n'
    settings = f'[timeouts]\nheartbeat = "10ms"\n[[escalation.webhooks]]\n{webhook}'
    return start_gateway(Upstream(provider.url), settings=settings)


@pytest.fixture
def envelope(keys):
    return keys.mint_with_pyjwt(max_iterations=1, on_exhausted="ask")


@pytest.fixture
def second_call(client, gateway, provider, envelope):
    """A call past the ceiling, on a thread of its own."""
    provider.script(says(Answer("First.")), says(Answer("Second.")))
    conversation = client.converse(gateway.url, envelope)
    conversation.say("Go")
    pool = ThreadPoolExecutor()
    yield pool.submit(conversation.say, "Go on")
    # After a failure the call may still be held, and ends only with the gateway.
    pool.shutdown(wait=False)


def announced(receiver, number, event):
    """Waits for a webhook, checks it as a receiver should, and returns its ticket."""
    while len(receiver.requests) < number:
        time.sleep(0.005)
    request = receiver.requests[number - 1]
    digest = hmac.new(SECRET.encode(), request.raw_body, "sha256").hexdigest()
    assert request.headers["x-fuseline-signature"] == f"sha256={digest}"
    assert request.body["event"] == event
    return request.body["ticket"]


def test_an_approval_resumes_the_call(second_call, gateway, provider, receiver, envelope):
    ticket = announced(receiver, 1, "ticket.opened")
    assert ticket["reason"] == "iterations_spent"
    assert [it["id"] for it in gateway.command("tickets")["tickets"]] == [ticket["id"]]
    assert gateway.status(envelope)["state"] == "waiting"
    assert not second_call.done()
    assert len(provider.requests) == 1

    gateway.command("tickets", "approve", ticket["id"], "--iterations=1")

    assert second_call.result() == Answer("Second.")
    assert announced(receiver, 2, "ticket.approved")["id"] == ticket["id"]
    assert gateway.spend(envelope).iterations == 2


def test_a_denial_ends_the_call(client, second_call, gateway, provider, receiver):
    ticket = announced(receiver, 1, "ticket.opened")
    assert not second_call.done()

    gateway.command("tickets", "deny", ticket["id"])

    with pytest.raises(SdkError) as raised:
        second_call.result()
    assert raised.value.error["reason"] == "iterations_spent"
    # A stream may have had its 200 already, with the first heartbeat.
    assert raised.value.status == 400 or client.mode is not Mode.PLAIN
    assert announced(receiver, 2, "ticket.denied")["id"] == ticket["id"]
    assert gateway.metric('fuseline_refusals_total{reason="iterations_spent"}') == 1
    assert len(provider.requests) == 1
