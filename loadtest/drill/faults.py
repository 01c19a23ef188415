"""What a provider does with a request, as a pure function of the request and the time.

`elapsed` counts from the first request that the fault affected, and is 0 until there is one.
"""

import math
import random
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Request:
    # None if it is not an agent's prompt, as with a health check.
    run: int | None
    turn: int
    # How many times this provider has already been sent the same turn of the same run.
    repeats: int


@dataclass(frozen=True)
class Answer:
    silence: float = 0
    headers_first: bool = False
    reasoning_tokens: int = 0


@dataclass(frozen=True)
class Refuse:
    status: int
    retry_after: int | None = None


@dataclass(frozen=True)
class StopListening:
    seconds: float


Reaction = Answer | Refuse | StopListening


class Fault(Protocol):
    def react(self, request: Request, elapsed: float) -> Reaction: ...


@dataclass(frozen=True)
class Healthy:
    def react(self, request: Request, elapsed: float) -> Reaction:
        return Answer()


@dataclass(frozen=True)
class Outage:
    status: int
    seconds: float

    def react(self, request: Request, elapsed: float) -> Reaction:
        if elapsed >= self.seconds:
            return Answer()
        left = math.ceil(self.seconds - elapsed)
        return Refuse(self.status, left if self.status == 429 else None)


@dataclass(frozen=True)
class Hang:
    """Holds every request, however small, and answers them all when the hang ends."""

    seconds: float
    headers_first: bool

    def react(self, request: Request, elapsed: float) -> Reaction:
        if elapsed >= self.seconds:
            return Answer()
        return Answer(self.seconds - elapsed, self.headers_first)


@dataclass(frozen=True)
class Reasoning:
    """Thinks about a run's first prompt each time that it is sent, and answers the rest at once."""

    seconds: float
    headers_first: bool

    def react(self, request: Request, elapsed: float) -> Reaction:
        if request.run is None or request.turn > 0:
            return Answer()
        return Answer(self.seconds, self.headers_first, reasoning_tokens=3000)


@dataclass(frozen=True)
class RandomErrors:
    share: float
    seed: int

    def react(self, request: Request, elapsed: float) -> Reaction:
        # The order of arrival plays no part, so every setup meets the same failures.
        draw = random.Random(f"{self.seed} {request.run} {request.turn} {request.repeats}")
        return Refuse(500) if draw.random() < self.share else Answer()


@dataclass(frozen=True)
class Flapping:
    down: float
    up: float

    def react(self, request: Request, elapsed: float) -> Reaction:
        return Refuse(503) if elapsed % (self.down + self.up) < self.down else Answer()


@dataclass(frozen=True)
class Restart:
    """Goes down when a second turn arrives, so that the provider has answered before."""

    seconds: float

    def react(self, request: Request, elapsed: float) -> Reaction:
        if request.turn == 0 or elapsed >= self.seconds:
            return Answer()
        return StopListening(self.seconds - elapsed)
