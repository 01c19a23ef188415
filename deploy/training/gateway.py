"""One gateway, with its store, from its start to the exit that writes its counts."""

import json
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from config import VARIABLES, Deployment, gateway_toml
from processes import server


@dataclass(frozen=True)
class Setup:
    binary: Path
    redis_server: Path
    # It holds the certificates and the key pair.
    folder: Path
    origins: dict[str, str]
    profiles: Path | None


@dataclass(frozen=True)
class Ports:
    agents: int
    admin: int


@contextmanager
def gateway(setup: Setup, deployment: Deployment) -> Iterator[Ports]:
    folder = setup.folder / deployment.name
    folder.mkdir()
    (folder / "gateway.toml").write_text(gateway_toml(deployment, setup.origins))
    variables = dict(VARIABLES)
    counts = setup.profiles and setup.profiles / f"{deployment.name}.profraw"
    if counts:
        counts.unlink(missing_ok=True)
        variables["LLVM_PROFILE_FILE"] = str(counts)

    with ExitStack() as stack:
        if deployment.redis:
            variables["REDIS_URL"] = stack.enter_context(redis(setup.redis_server, folder))
        log = folder / "gateway.log"
        running = stack.enter_context(server([setup.binary, "serve"], log, variables))
        listening = json.loads(running.wait_for(r'^.*"listening".*\n'))
        yield Ports(*(int(listening[key].split(":")[1]) for key in ("listen", "admin_listen")))
        running.stop_cleanly()

    if counts and not (counts.exists() and counts.stat().st_size > 0):
        raise running.error("wrote no counts, so it is not an instrumented binary")


@contextmanager
def redis(program: Path, folder: Path) -> Iterator[str]:
    # To Redis, port 0 means no port at all.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with server([program, *options], folder / "redis.log") as running:
        running.wait_for("Ready to accept connections")
        yield f"redis://127.0.0.1:{port}"
