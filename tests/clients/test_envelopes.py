"""Envelopes from either minter are honoured, and a refusal ends an SDK's call at once."""

import time

import jwt
import pytest

from harness.answer import Answer, Api, Usage
from harness.envelopes import ALGORITHMS, Keys
from harness.replies import says
from harness.sdks import SdkError

DONE = Answer("Done.")


def assert_stopped_after_one_request(client, gateway, envelope, status, reason):
    with pytest.raises(SdkError) as raised:
        client.converse(gateway.url, envelope).say("Again")

    refusal = raised.value
    assert (refusal.status, refusal.error["reason"]) == (status, reason)
    assert gateway.metric(f'fuseline_refusals_total{{reason="{reason}"}}') == 1
    return refusal.error


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("mint", [Keys.mint_with_cli, Keys.mint_with_pyjwt])
def test_an_envelope_works_until_it_is_spent(client, gateway, provider, keys, mint, algorithm):
    envelope = mint(keys, algorithm, max_iterations=1)
    assert jwt.get_unverified_header(envelope)["alg"] == algorithm
    provider.script(says(DONE))

    assert client.converse(gateway.url, envelope).say("Go") == DONE

    error = assert_stopped_after_one_request(client, gateway, envelope, 400, "iterations_spent")
    if client.api is Api.GEMINI:
        assert error["status"] == "FAILED_PRECONDITION"
    else:
        assert (error["type"], error["code"]) == ("billing_error", "insufficient_quota")
    assert len(provider.requests) == 1


def test_spent_tokens_stop_the_client(client, gateway, provider, keys):
    envelope = keys.mint_with_cli(max_iterations=100, max_tokens=5000)
    provider.script(says(DONE, Usage(4900, 100)))
    client.converse(gateway.url, envelope).say("Go")

    assert_stopped_after_one_request(client, gateway, envelope, 400, "tokens_spent")
    assert len(provider.requests) == 1


def test_a_passed_deadline_stops_the_client(client, gateway, provider, keys):
    envelope = keys.mint_with_pyjwt(exp=int(time.time()) - 5)

    assert_stopped_after_one_request(client, gateway, envelope, 400, "deadline_passed")
    assert not provider.requests


def test_an_envelope_signed_with_another_key_stops_the_client(client, gateway, provider, tmp_path):
    envelope = Keys(tmp_path).mint_with_pyjwt()

    assert_stopped_after_one_request(client, gateway, envelope, 401, "envelope_invalid")
    assert not provider.requests
