"""Sends a broad mix of calls through gateways on loopback, for deploy/dist to take a profile of.

It fails if any call ends otherwise than mix.py says.
"""

import argparse
import asyncio
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from random import Random

import credentials
import tls
from calls import Call, plan
from client import Client, Reply
from config import Deployment
from credentials import Credential, Standing
from gateway import Setup, gateway
from mix import CHECKED_DEPLOYMENTS, DEPLOYMENTS, Ending
from processes import PATIENCE, TrainingError, run
from providers import providers

# The number of calls is fixed, not the time, so that a slow machine gives the same profile.
CALLS = 60_000
CONNECTIONS = 96
CALLS_PER_CREDENTIAL = 30
# The share of calls after which the client opens a new connection.
RECONNECTS = 0.01
# On a busy machine, Redis can answer later than the gateway waits. An SDK would retry then too.
STORE_RETRIES = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=program)
    parser.add_argument("--redis-server", type=program, default="redis-server")
    parser.add_argument("--profiles", type=Path, help="the folder for the gateways' counts")
    parser.add_argument("--calls", type=int, default=CALLS, help="about this many in all")
    quick = "only check the mix, with one call for each scenario and store"
    parser.add_argument("--quick", action="store_const", dest="calls", const=0, help=quick)
    options = parser.parse_args()

    profiles = options.profiles and options.profiles.resolve()
    if profiles:
        profiles.mkdir(parents=True, exist_ok=True)
    raise_file_limit()
    # So that the servers are stopped then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        asyncio.run(train(options.binary, options.redis_server, profiles, options.calls))
    except TrainingError as error:
        sys.exit(f"error: {error}")


def program(name: str) -> Path:
    if found := shutil.which(name) or shutil.which(f"./{name}"):
        return Path(found).absolute()
    raise argparse.ArgumentTypeError(f"{name} is not a program")


def raise_file_limit() -> None:
    """macOS allows 256 open files by default."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < 4096:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < 4096 else 4096, hard))


async def train(binary: Path, redis_server: Path, profiles: Path | None, total: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tls.make_certificates(folder)
        run([binary, "keygen", "--alg", "EdDSA", "--out", "pair"], folder)
        async with providers(binary, folder) as origins:
            setup = Setup(binary, redis_server, folder, origins, profiles)
            for deployment in DEPLOYMENTS if total else CHECKED_DEPLOYMENTS:
                await exercise(setup, deployment, round(total * deployment.share))


async def exercise(setup: Setup, deployment: Deployment, total: int) -> None:
    started = time.monotonic()
    random = Random(deployment.name)
    calls = plan(total, random)
    context = tls.client_context(setup.folder) if deployment.tls else None

    with gateway(setup, deployment) as ports:
        with closing(Client(ports.admin)) as admin:
            issued = await credentials.issue(admin, 3 + total // CALLS_PER_CREDENTIAL // 3, random)
        queue = iter(calls)
        clients = (Client(ports.agents, context) for _ in range(CONNECTIONS))
        await asyncio.gather(*(send_all(client, queue, issued, random) for client in clients))
        with closing(Client(ports.admin)) as admin:
            for path in ("/metrics", "/readyz"):
                if (reply := await admin.send(f"GET {path}", "")).status != 200:
                    raise TrainingError(f"{path} answered {reply}")
    seconds = time.monotonic() - started
    print(f"{deployment.name}: {len(calls)} calls in {seconds:.0f} s", flush=True)


async def send_all(
    client: Client, queue: Iterator[Call], issued: dict[Standing, list[Credential]], random: Random
) -> None:
    with closing(client):
        for call in queue:
            credential = random.choice(issued[call.scenario.standing])
            headers = f"{call.headers}{credential.token}\r\n{credential.headers}"
            try:
                async with asyncio.timeout(PATIENCE):
                    reply = await send(client, call, headers)
            except (OSError, EOFError) as error:
                raise TrainingError(f"{call.line} for {call.model} got {error!r}") from error
            call.check(reply)
            if random.random() < RECONNECTS:
                client.close()


async def send(client: Client, call: Call, headers: str) -> Reply:
    leave = call.scenario.ending is Ending.CLIENT_LEAVES
    retries = STORE_RETRIES
    while True:
        reply = await client.send(call.line, headers, call.body, leave)
        # A refusal can come before the body has been read, and then ends the connection.
        if reply.status != 200:
            client.close()
        if reply.headers.get("x-fuseline-reason") != "store_unavailable" or retries == 0:
            return reply
        retries -= 1
        await asyncio.sleep(1)


if __name__ == "__main__":
    main()
