"""Replies for a provider's script. Each takes the API and form that the request asks for."""

import json

from harness import wire
from harness.answer import Answer, Thought, Usage
from harness.provider import EVENT_STREAM, Reply, Request, Response

USAGE = Usage(input=31, output=17)


def says(answer: Answer, usage: Usage = USAGE, thought: Thought | None = None) -> Reply:
    def reply(request: Request) -> Response:
        shape = wire.SHAPES[request.api](request, answer, usage, thought)
        if request.streamed:
            return Response(shape.events(), content_type=EVENT_STREAM)
        return Response([json.dumps(shape.whole(), ensure_ascii=False).encode()])

    return reply


def fails(status: int, message: str) -> Reply:
    """An error in the one shape that all four APIs' clients can read."""
    body = {"type": "error", "error": {"type": "api_error", "code": status, "message": message}}
    return lambda _: Response([json.dumps(body).encode()], status=status)
