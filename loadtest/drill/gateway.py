"""A gateway process on default settings: its config has only ports, upstreams and a route."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryDirectory

PROVIDER_KEY = "dummy-provider-key"


@asynccontextmanager
async def serving(
    binary: Path, preset: str, upstreams: Mapping[str, str]
) -> AsyncIterator[tuple[str, str]]:
    """Yields the URL of a gateway that tries `upstreams` in order, and one workflow's envelope."""
    with TemporaryDirectory(prefix="drill-") as name:
        folder = Path(name)
        (folder / "gateway.toml").write_text(_config(preset, upstreams))
        log = folder / "log"
        with log.open("w") as output:
            process = await asyncio.create_subprocess_exec(
                binary, "serve", cwd=folder, env=_ENV, stdin=DEVNULL, stdout=output, stderr=output
            )
        try:
            async with asyncio.timeout(60):
                while not (line := re.search(r'(?m)^.*"listening".*\n', log.read_text())):
                    if process.returncode is not None:
                        raise RuntimeError(f"The gateway did not start:\n{log.read_text()}")
                    await asyncio.sleep(0.05)
            yield f"http://{json.loads(line[0])['listen']}", await _mint(binary, folder)
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _config(preset: str, upstreams: Mapping[str, str]) -> str:
    lines = ["[server]", 'listen = "127.0.0.1:0"', 'admin_listen = "127.0.0.1:0"']
    for name, url in upstreams.items():
        lines += [
            f"[upstreams.{name}]",
            f'provider = "{preset}"',
            f'base_url = "{url}/v1"',
            'api_key_env = "PROVIDER_KEY"',
        ]
    targets = ", ".join(f'{{ upstream = "{name}" }}' for name in upstreams)
    return "\n".join([*lines, '[routes."*"]', f"targets = [{targets}]", ""])


async def _mint(binary: Path, folder: Path) -> str:
    process = await asyncio.create_subprocess_exec(
        binary, "mint", "--max-usd", "1000", cwd=folder, env=_ENV, stdout=PIPE, stderr=PIPE
    )
    envelope, error = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"No envelope was minted:\n{error.decode()}")
    return envelope.decode().strip()


_ENV = {"PROVIDER_KEY": PROVIDER_KEY}
