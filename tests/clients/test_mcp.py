"""The official `mcp` client and server, with the gateway between them, in each of their modes."""

import itertools
from contextlib import asynccontextmanager

import jwt
import mcp
import pytest
from mcp.client.oauth import BearerAuth

from harness.answer import Answer, Api
from harness.clients import Client
from harness.gateway import Upstream
from harness.hotels import serving
from harness.replies import says
from harness.sdks import Mode, openai_python

pytestmark = pytest.mark.anyio

# The last version that opens with a handshake, and the first that does not.
OLD, NEW = "2025-11-25", "2026-07-28"
SERVERS = list(itertools.product(("json", "sse"), ("stateful", "stateless")))
OSLO = {"city": "Oslo"}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=SERVERS, ids="-".join)
def hotels(request):
    replies, state = request.param
    with serving(json_replies=replies == "json", stateless=state == "stateless") as hotels:
        yield hotels


@pytest.fixture
def gateway(start_gateway, provider, hotels):
    service = f'kind = "mcp"\nbase_url = "{hotels.url}"\nread_only = ["rooms"]\n'
    return start_gateway(Upstream(provider.url), settings=f"[services.hotels]\n{service}")


@pytest.fixture(params=[OLD, NEW])
def connect(request, gateway):
    @asynccontextmanager
    async def connect(envelope):
        url, mode = f"{gateway.url}/services/hotels", "legacy" if request.param == OLD else "auto"
        async with mcp.Client(url, auth=BearerAuth(envelope), mode=mode) as session:
            assert session.protocol_version == request.param
            yield session

    return connect


async def tools(session):
    return {tool.name for tool in (await session.list_tools()).tools}


async def call(session, tool):
    result = await session.call_tool(tool, OSLO)
    return result.is_error, result.content[0].text


async def test_write_tools_go_during_a_wind_down_and_return_after_a_grant(
    connect, gateway, provider, hotels, keys
):
    envelope = keys.mint_with_pyjwt(max_iterations=5, read_only_from=1)
    workflow = jwt.decode(envelope, options={"verify_signature": False})["sub"]
    provider.script(says(Answer("Thinking.")))

    async with connect(envelope) as session:
        assert await tools(session) == {"rooms", "book"}
        assert await call(session, "book") == (False, "Booked in Oslo")

        Client(openai_python, Api.CHAT, Mode.PLAIN).converse(gateway.url, envelope).say("Go")

        assert await tools(session) == {"rooms"}
        assert await call(session, "rooms") == (False, "Two rooms in Oslo")
        is_error, text = await call(session, "book")
        assert is_error
        assert text.endswith("(read_only)")
        assert hotels.booked == ["Oslo"]

        gateway.command("grant", workflow, "--iterations=5")

        assert await tools(session) == {"rooms", "book"}
        assert await call(session, "book") == (False, "Booked in Oslo")
        assert hotels.booked == ["Oslo", "Oslo"]


async def test_a_tool_that_the_envelope_forbids_is_hidden_and_refused(connect, hotels, keys):
    async with connect(keys.mint_with_pyjwt(tools=["mcp__hotels__rooms"])) as session:
        assert await tools(session) == {"rooms"}
        is_error, text = await call(session, "book")

    assert is_error
    assert text.endswith("(tool_forbidden)")
    assert not hotels.booked


@pytest.mark.parametrize("hotels", [("sse", "stateful")], indirect=True, ids="-".join)
async def test_progress_reaches_the_client(connect, envelope):
    reports = []

    async def note(progress, total, _message):
        reports.append((progress, total))

    async with connect(envelope) as session:
        await session.call_tool("rooms", OSLO, progress_callback=note)

    assert reports == [(1, 2)]
