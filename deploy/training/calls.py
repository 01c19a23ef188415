"""Turns the mix into requests, and judges their replies."""

import json
from dataclasses import dataclass
from random import Random

import conversations
from apis import Ask
from client import Reply
from conversations import Conversation
from mix import SCENARIOS, Ending, Scenario
from processes import TrainingError

# Encoding a request for each call would take longer than the gateway takes to serve it.
CALLS_PER_REQUEST = 20
CAPS = (None, None, 1000, 4096, 8000)
SDK_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip, deflate",
    "User-Agent": "Training/Python 1.0",
    "X-Stainless-Lang": "python",
    "X-Stainless-Runtime": "CPython",
    "X-Stainless-Retry-Count": "0",
    "X-Stainless-Read-Timeout": "600",
}


@dataclass(frozen=True)
class Call:
    scenario: Scenario
    model: str
    line: str
    # The last one lacks its value, which is the credential.
    headers: str
    body: bytes
    ending: bytes

    def check(self, reply: Reply) -> None:
        expected = self.scenario
        if reply.status != expected.status:
            problem = f"the status {expected.status}"
        elif not expected.headers.items() <= reply.headers.items():
            problem = f"the headers {expected.headers}"
        elif reply.status == 200 and self.is_complete(reply) != (
            expected.ending is Ending.COMPLETE
        ):
            problem = f"the ending {expected.ending.name}"
        else:
            return
        got = f"{reply.status} {reply.headers}\n{reply.body[-1000:]!r}"
        raise TrainingError(f"{self.line} for {self.model} should have had {problem}, not {got}")

    def is_complete(self, reply: Reply) -> bool:
        return self.ending in reply.body


def plan(total: int, random: Random) -> list[Call]:
    """About `total` calls in a random order, and at least one for each scenario."""
    kinds = (conversations.question, conversations.chat, conversations.agent)
    count = 30 + total // 200
    pool = [kind(random) for kind in random.choices(kinds, (50, 22, 28), k=count)]

    calls = []
    all_weights = sum(scenario.weight for scenario in SCENARIOS)
    for scenario in SCENARIOS:
        wanted = max(1, round(total * scenario.weight / all_weights))
        distinct = min(wanted, 4 + wanted // CALLS_PER_REQUEST)
        requests = [encode(scenario, random.choice(pool), random) for _ in range(distinct)]
        calls += random.choices(requests, k=wanted)
    random.shuffle(calls)
    return calls


def encode(scenario: Scenario, conversation: Conversation, random: Random) -> Call:
    model = random.choice(scenario.models)
    encoded = scenario.api(Ask(conversation, model, scenario.stream, random.choice(CAPS)))
    headers = {"Content-Type": "application/json", **encoded.headers}
    # The official SDKs write compact UTF-8. A script has fewer headers, and spaces and escapes.
    if random.random() < 0.75:
        headers |= SDK_HEADERS
        body = json.dumps(encoded.body, separators=(",", ":"), ensure_ascii=False)
    else:
        body = json.dumps(encoded.body)
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    head += encoded.credential_header
    return Call(scenario, model, f"POST {encoded.path}", head, body.encode(), encoded.ending)
