"""A running `fuseline simulate`, driven through its control routes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request, urlopen

from harness import binary
from harness.answer import Usage


@dataclass(frozen=True)
class Simulator:
    url: str

    def script(self, **keys: object) -> None:
        body, headers = json.dumps(keys).encode(), {"content-type": "application/json"}
        urlopen(Request(f"{self.url}/simulator/script", body, headers, method="PUT")).close()

    def tools_offered(self) -> list[list[str]]:
        """The names of the tools in each generation request, oldest first."""
        with urlopen(f"{self.url}/simulator/stats") as reply:
            recent = json.load(reply)["recent"]
        return [request["tools"] for request in recent if request["operation"] == "generate"]

    def usage(self) -> Usage:
        """The simulator's own count, once every call has ended."""
        while True:
            with urlopen(f"{self.url}/simulator/stats") as reply:
                stats = json.load(reply)
            if not stats["in_flight"]:
                return Usage(stats["input_tokens"], stats["output_tokens"])


@contextmanager
def simulating(folder: Path) -> Iterator[Simulator]:
    arguments = ["simulate", "--listen", "127.0.0.1:0"]
    with binary.serve(arguments, folder / "simulator.log", r"^127\.0\.0\.1:", {}) as address:
        yield Simulator(f"http://{address}")
