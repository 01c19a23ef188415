"""The ways in which a provider's stream breaks, and the points at which it does."""

import threading
from collections.abc import Iterator
from enum import StrEnum
from itertools import takewhile

from harness import wire
from harness.answer import Answer, Api
from harness.provider import EVENT_STREAM, Reply, Request, Response
from harness.replies import USAGE


class Fault(StrEnum):
    RESET = "reset"
    ENDED_EARLY = "ended_early"
    STALLED = "stalled"
    GARBLED = "garbled"
    ERROR_EVENT = "error_event"


def breaks(answer: Answer, fault: Fault, *, before: str) -> Reply:
    """Streams `answer` up to the first event that holds `before`, and then meets `fault`."""

    def reply(request: Request) -> Response:
        events = list(wire.SHAPES[request.api](request, answer, USAGE).events())
        sent = list(takewhile(lambda event: before.encode() not in event, events))
        unsent = events[len(sent) :]
        assert unsent, f"no event holds {before!r}"
        return Response(_play(request.api, fault, sent, unsent), content_type=EVENT_STREAM)

    return reply


def _play(api: Api, fault: Fault, sent: list[bytes], unsent: list[bytes]) -> Iterator[bytes]:
    # One write, so that a short `idle` timeout cannot pass between these events.
    yield b"".join(sent)
    match fault:
        case Fault.RESET:
            raise ConnectionResetError
        case Fault.ENDED_EARLY:
            return
        case Fault.STALLED:
            threading.Event().wait()
        # These two go on to a proper end, which must not make the answer pass for whole.
        case Fault.GARBLED:
            yield unsent[0].rstrip()[:-5] + b"\n\n"
            yield from unsent[1:]
        case Fault.ERROR_EVENT:
            yield _ERROR_EVENTS[api]
            yield from unsent[1:]


_ERROR_EVENTS = {
    Api.CHAT: b'data: {"error":{"type":"server_error","message":"Sorry."}}\n\n',
    Api.RESPONSES: (
        b'event: error\ndata: {"type":"error","code":"server_error","message":"Sorry."}\n\n'
    ),
    Api.MESSAGES: (
        b"event: error\n"
        b'data: {"type":"error","error":{"type":"overloaded_error","message":"Sorry."}}\n\n'
    ),
    Api.GEMINI: b'data: {"error":{"code":503,"status":"UNAVAILABLE","message":"Sorry."}}\r\n\r\n',
}
