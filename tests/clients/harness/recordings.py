"""Replies recorded from real providers. They are kept beside the repository, not in it."""

import json
from dataclasses import dataclass
from typing import Self

from harness.answer import Usage
from harness.binary import REPOSITORY
from harness.provider import Request, Response

FOLDER = REPOSITORY.parent / "shared" / "recordings"


@dataclass(frozen=True)
class Recording:
    status: int
    content_type: str
    body: str
    usage: Usage | None

    @classmethod
    def load(cls, name: str) -> Self:
        fields = json.loads((FOLDER / f"{name}.json").read_bytes())
        usage = Usage(**fields["usage"]) if fields["usage"] else None
        return cls(fields["status"], fields["content_type"], fields["body"], usage)

    def replay(self, _: Request) -> Response:
        """The recorded reply, in writes that ignore event and character boundaries."""
        body, size = self.body.encode(), 97
        chunks = [body[start : start + size] for start in range(0, len(body), size)]
        return Response(chunks, self.status, self.content_type)
