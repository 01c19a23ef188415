"""What the callers present: envelopes of both kinds, and API keys."""

import base64
import hmac
import json
import time
from dataclasses import dataclass
from enum import Enum, auto
from random import Random

from client import Client
from config import ADMIN_TOKEN, SECRET
from conversations import Json
from processes import TrainingError

TENANTS = ("default", "support", "research")
# None of these is reached.
CEILINGS: tuple[Json, ...] = (
    {"max_usd": 50_000},
    {"max_iterations": 100_000},
    {"max_iterations": 100_000, "max_usd": 50_000},
    {"max_iterations": 100_000, "max_tokens": 10**10, "max_usd": 50_000},
)


class Standing(Enum):
    GOOD = auto()
    SPENT = auto()
    EXPIRED = auto()


@dataclass(frozen=True)
class Credential:
    token: str
    headers: str = ""


async def issue(admin: Client, count: int, random: Random) -> dict[Standing, list[Credential]]:
    """Of the good ones, a third each are EdDSA envelopes, HS256 envelopes and API keys."""
    good = []
    for number in range(count):
        envelope = await post(admin, "envelopes", claims(f"pair-{number}", random), "envelope")
        good += [Credential(envelope), Credential(sign(claims(f"shared-{number}", random)))]

    keys = []
    for tenant in TENANTS:
        settings = {"name": "app", "tenant": tenant, "run": CEILINGS[2]}
        for budget in ({}, {"max_usd": 1_000_000, "period": "day"}):
            keys.append(await post(admin, "keys", settings | budget, "key"))
    for number in range(count):
        workflow = f"x-fuseline-workflow: keyed-{number}\r\n" if number % 3 == 0 else ""
        good.append(Credential(random.choice(keys), workflow))

    spent = claims("spent", random) | {"max_iterations": 0}
    expired = claims("expired", random) | {"exp": int(time.time()) - 60}
    return {
        Standing.GOOD: good,
        Standing.SPENT: [Credential(sign(spent))],
        Standing.EXPIRED: [Credential(sign(expired))],
    }


def claims(workflow: str, random: Random) -> Json:
    identity = {"sub": workflow, "tenant": random.choice(TENANTS)}
    return {**identity, "exp": int(time.time()) + 86400, **random.choice(CEILINGS)}


def sign(claims: Json) -> str:
    header = {"alg": "HS256", "typ": "JWT", "kid": "shared"}
    signed = ".".join(base64url(json.dumps(part).encode()) for part in (header, claims))
    return f"{signed}.{base64url(hmac.digest(SECRET.encode(), signed.encode(), 'sha256'))}"


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


async def post(admin: Client, route: str, body: Json, field: str) -> str:
    headers = f"Authorization: Bearer {ADMIN_TOKEN}\r\nContent-Type: application/json\r\n"
    reply = await admin.send(f"POST /admin/v1/{route}", headers, json.dumps(body).encode())
    if reply.status not in (200, 201):
        raise TrainingError(f"the admin API's /{route} answered {reply}")
    return str(json.loads(reply.body)[field])
