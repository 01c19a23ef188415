"""The simulators that play the providers."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import tls
from processes import server

TEXT = 'The refund for order 1042 is approved.\n\nSend the "final" invoice, and check the café too.'
ARGUMENTS = json.dumps({"target": 'def total(order):\n    return order["sum"]\n' * 3, "limit": 20})
# It calls a tool when it is offered one, and otherwise answers in text.
HEALTHY = ("--behaviour", "loop", "--tool", "get_file", "--arguments", ARGUMENTS, "--text", TEXT)

SCRIPTS = {
    "quick": (*HEALTHY, "--tokens", "120"),
    # With a pause, each event is a write of its own, as it is from a real provider.
    "paced": (*HEALTHY, "--tokens", "30", "--pace-ms", "4"),
    "long": ("--text", TEXT, "--tokens", "500", "--pace-ms", "2"),
    "throttled": ("--faults", "429"),
    "failing": ("--faults", "500,502,503,529,reset,early-end,error-event"),
    "cut": ("--faults", "reset,early-end,error-event", "--at", "after-content", "--pace-ms", "4"),
    "refusing": ("--faults", "400"),
}
ALSO_WITH_TLS = ("quick", "paced")


@asynccontextmanager
async def providers(binary: Path, folder: Path) -> AsyncIterator[dict[str, str]]:
    """Gives the origin of each by its name, which for TLS has `-tls` after it."""
    origins = {}
    async with AsyncExitStack() as stack:
        for name, script in SCRIPTS.items():
            command = [str(binary), "simulate", "--listen", "127.0.0.1:0", *script]
            simulator = stack.enter_context(server(command, folder / f"simulator-{name}.log"))
            port = int(simulator.wait_for(r"(?<=^127\.0\.0\.1:)\d+\n"))
            origins[name] = f"http://127.0.0.1:{port}"
            if name in ALSO_WITH_TLS:
                port = await stack.enter_async_context(tls.relay(folder, port))
                origins[f"{name}-tls"] = f"https://127.0.0.1:{port}"
        yield origins
