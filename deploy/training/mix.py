"""What is asked of the gateway, how often, and what must come of it.

The compiler makes code fast in proportion to how often it ran here, and makes code that never ran
small instead. So the weights follow real use, and a new path that many calls take needs a line.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

import apis
from apis import Api
from config import ANTHROPIC, BEDROCK_CLAUDE, BEDROCK_NOVA, GOOGLE, OPENAI, Deployment, Vendor
from credentials import Standing

DEPLOYMENTS = (
    Deployment("embedded", share=0.35, workers=2),
    Deployment("one-worker", share=0.25, workers=1),
    Deployment("tls", share=0.15, workers=2, tls=True),
    Deployment("redis", share=0.25, workers=2, redis=True),
)
# For `--quick`. The others differ from these only in what they leave out.
CHECKED_DEPLOYMENTS = tuple(it for it in DEPLOYMENTS if it.tls or it.redis)


class Ending(Enum):
    COMPLETE = auto()
    INCOMPLETE = auto()
    CLIENT_LEAVES = auto()


@dataclass(frozen=True)
class Scenario:
    weight: float
    api: Api
    # Each call asks for one of these.
    models: tuple[str, ...]
    stream: bool = False
    standing: Standing = Standing.GOOD
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    ending: Ending = Ending.COMPLETE


# A client's API, the vendor that answers, and the pair's share of a hundred ordinary calls.
NATIVE: tuple[tuple[Api, Vendor, float], ...] = (
    (apis.chat, OPENAI, 32),
    (apis.responses, OPENAI, 13),
    (apis.messages, ANTHROPIC, 19),
    (apis.gemini, GOOGLE, 6),
    (apis.messages, BEDROCK_CLAUDE, 5),
    (apis.converse, BEDROCK_NOVA, 4),
)
TRANSLATED: tuple[tuple[Api, Vendor, float], ...] = (
    (apis.chat, ANTHROPIC, 5),
    (apis.chat, GOOGLE, 2),
    (apis.chat, BEDROCK_CLAUDE, 2),
    (apis.chat, BEDROCK_NOVA, 2),
    (apis.messages, OPENAI, 4),
    (apis.messages, GOOGLE, 1),
    (apis.responses, ANTHROPIC, 2),
    (apis.responses, GOOGLE, 0.5),
    (apis.gemini, OPENAI, 1),
    (apis.gemini, ANTHROPIC, 0.5),
    (apis.converse, OPENAI, 0.5),
    (apis.converse, ANTHROPIC, 0.5),
)


def ordinary(api: Api, vendor: Vendor, weight: float) -> list[Scenario]:
    quick, quick_tls, paced, paced_tls = vendor.models
    return [
        Scenario(0.7 * weight, api, (quick, quick, quick_tls, f"{vendor.name}-alias")),
        Scenario(0.26 * weight, api, (paced, paced, paced_tls), stream=True),
        # The fastest providers send many events in one packet.
        Scenario(0.03 * weight, api, (quick, quick_tls), stream=True),
        Scenario(0.01 * weight, api, (f"{vendor.name}-long",), stream=True),
    ]


def failures(api: Api, vendor: Vendor, weight: float) -> list[Scenario]:
    def route(*aliases: str) -> tuple[str, ...]:
        return tuple(f"{vendor.name}-{alias}" for alias in aliases)

    def refused(reason: str, standing: Standing) -> Scenario:
        headers = {"x-fuseline-reason": reason}
        return Scenario(rare, api, route("alias"), standing=standing, status=400, headers=headers)

    rare = 0.002 * weight
    fell_back = {"x-fuseline-fallback": "true"}
    return [
        Scenario(5 * rare, api, route("throttled", "failing"), headers=fell_back),
        Scenario(3 * rare, api, route("throttled", "failing"), stream=True, headers=fell_back),
        Scenario(rare, api, route("cut"), stream=True, ending=Ending.INCOMPLETE),
        Scenario(rare, api, route("long"), stream=True, ending=Ending.CLIENT_LEAVES),
        Scenario(rare, api, route("refusing"), status=400),
        Scenario(rare, api, route("down"), status=503),
        refused("iterations_spent", Standing.SPENT),
        refused("deadline_passed", Standing.EXPIRED),
    ]


SCENARIOS = (
    *(scenario for pair in NATIVE + TRANSLATED for scenario in ordinary(*pair)),
    *(scenario for pair in NATIVE for scenario in failures(*pair)),
    Scenario(5, apis.embeddings, ("text-embedding-3-small",)),
    Scenario(1, apis.count_tokens, (ANTHROPIC.models[0],)),
)
