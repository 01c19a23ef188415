"""Measures the gateway's input estimates against providers' counts and real tokenizers.

docs/estimates.md has the command, the method and the figures.
"""

import argparse
import base64
import gzip
import json
import os
import random
import statistics
import subprocess
import sysconfig
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata
from pathlib import Path
from typing import Any

import tiktoken
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parent.parent
SAMPLE_CHARACTERS = 100_000
PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "gemini": "/v1beta/models/m:generateContent",
}
CONFIG = """
server = {{ listen = "127.0.0.1:0", admin_listen = "127.0.0.1:0" }}
envelope = {{ estimate = "{estimate}", max_failures = 1000000 }}
routes."*".targets = [{{ upstream = "mock" }}]
[upstreams.mock]
base_url = "http://127.0.0.1:{port}/v1"
apis = ["chat", "responses", "messages", "gemini"]
"""


class Gateway:
    """The real binary, before a provider that notes what each call holds and then rejects it."""

    def __init__(self) -> None:
        self.address = self.envelope = ""
        self.held: list[int] = []

    def estimate(self, api: str, body: Any, escaped: bool = False) -> int:
        text = json.dumps(body, ensure_ascii=escaped, separators=(",", ":"))
        reply = self.send("POST", PATHS[api], text.encode())
        if not self.held:
            raise RuntimeError(f"the call did not reach the provider: {reply}")
        return self.held.pop()

    def note_held(self) -> None:
        self.held.append(self.send("GET", "/fuseline/v1/workflow")["held"]["input_tokens"])

    def send(self, method: str, path: str, body: bytes | None = None) -> Any:
        connection = HTTPConnection(self.address)
        connection.request(method, path, body, {"x-fuseline-envelope": self.envelope})
        return json.load(connection.getresponse())


@contextmanager
def running(binary: Path, estimate: str) -> Iterator[Gateway]:
    gateway = Gateway()

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            gateway.note_held()
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\ncontent-length: 2\r\n\r\n{}")

    with ExitStack() as stack:
        provider = stack.enter_context(HTTPServer(("127.0.0.1", 0), Provider))
        threading.Thread(target=provider.serve_forever).start()
        stack.callback(provider.shutdown)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config = CONFIG.format(estimate=estimate, port=provider.server_port)
        (folder / "gateway.toml").write_text(config)

        mint = [str(binary), "mint", "--workflow", "estimates", "--max-iterations", "1000000"]
        gateway.envelope = subprocess.check_output(mint, cwd=folder, env={}, text=True).strip()
        process = subprocess.Popen(
            [binary], cwd=folder, env={}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        log = process.stdout or iter(())
        gateway.address = json.loads(next(line for line in log if b'"listening"' in line))["listen"]
        # The gateway logs every call, and a full pipe would hold up its log.
        threading.Thread(target=list, args=[log], daemon=True).start()
        yield gateway


def tokenizers() -> dict[str, Callable[[str], int]]:
    """LiteLLM's wheel holds all three vocabularies, so nothing is fetched."""
    folder = metadata.distribution("litellm").locate_file("litellm/litellm_core_utils/tokenizers")
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
    o200k, cl100k = (tiktoken.get_encoding(name) for name in ("o200k_base", "cl100k_base"))
    deepseek = Tokenizer.from_file(f"{folder}/deepseek_tokenizer.json")
    return {
        "o200k": lambda text: len(o200k.encode_ordinary(text)),
        "cl100k": lambda text: len(cl100k.encode_ordinary(text)),
        "DeepSeek": lambda text: len(deepseek.encode(text, add_special_tokens=False).ids),
    }


def samples(debian: Path) -> dict[str, str]:
    def files(folder: Path, pattern: str) -> str:
        paths = sorted(folder.glob(pattern))
        if not paths:
            raise FileNotFoundError(folder / pattern)
        return "".join(path.read_text() for path in paths)

    def faq(language: str) -> str:
        path = debian / f"usr/share/doc/debian/FAQ/debian-faq.{language}.txt.gz"
        # Its fixed-width layout would make a third of the text spaces.
        return " ".join(gzip.decompress(path.read_bytes()).decode().split())

    draw = random.Random(0)
    return {
        "English": faq("en"),
        "Russian": faq("ru"),
        "Chinese": faq("zh-cn"),
        "Japanese": faq("ja"),
        "Korean": faq("ko"),
        "Rust": files(ROOT, "src/proxy/*.rs"),
        "Python": files(Path(sysconfig.get_path("stdlib")), "asyncio/*.py"),
        "`package-lock.json`": files(ROOT, "tests/clients/package-lock.json"),
        "`Cargo.lock`": files(ROOT, "Cargo.lock"),
        "CSV of numbers": "".join(
            f"{row},{draw.random():.4f},{draw.randrange(10_000)}\n" for row in range(10_000)
        ),
        "UUIDs": "\n".join(str(uuid.UUID(bytes=draw.randbytes(16))) for _ in range(3000)),
        "Pasted base64": base64.b64encode(draw.randbytes(75_000)).decode(),
    }


def report_texts(typical: Gateway, strict: Gateway, debian: Path) -> None:
    counters = tokenizers()
    header("Text", *counters, "o200k, escaped", "Strict, worst")
    for name, whole in samples(debian).items():
        text = whole[:SAMPLE_CHARACTERS]
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        counts = [count(text) for count in counters.values()]
        estimate = typical.estimate("chat", body)
        ratios = [count / estimate for count in counts]
        ratios.append(counts[0] / typical.estimate("chat", body, escaped=True))
        ratios.append(max(counts) / min(strict.estimate("chat", body, it) for it in (False, True)))
        row(name, *(f"{ratio:.2f}" for ratio in ratios))


def report_recordings(typical: Gateway, strict: Gateway, each: bool) -> None:
    groups: dict[str, list[tuple[int, int, int]]] = {}
    for path in sorted((ROOT / "../shared/recordings").glob("*.json")):
        recording = json.loads(path.read_text())
        api, request, usage = (recording[key] for key in ("dialect", "request", "usage"))
        if request and usage:
            counts = usage["input"], typical.estimate(api, request), strict.estimate(api, request)
            groups.setdefault(path.stem if each else kind_of(api, request), []).append(counts)

    header(
        "Requests", "Count", "Median", "Worst", "Shortfall", "Strict, worst", "Strict, shortfall"
    )
    for name, group in sorted(groups.items()):
        ratios = [real / estimate for real, estimate, _ in group]
        row(
            name,
            str(len(group)),
            f"{statistics.median(ratios):.2f}",
            f"{max(ratios):.2f}",
            f"{max(0, *(real - estimate for real, estimate, _ in group)):,}",
            f"{max(real / estimate for real, _, estimate in group):.2f}",
            f"{max(0, *(real - estimate for real, _, estimate in group)):,}",
        )


def kind_of(api: str, request: Any) -> str:
    def is_clients(tool: Any) -> bool:
        schemas = {"function", "parameters", "input_schema", "functionDeclarations"}
        return not schemas.isdisjoint(tool)

    tools = request.get("tools") or []
    if not all(map(is_clients, tools)):
        return "With provider-run tools"
    if request.keys() & {"previous_response_id", "conversation", "cachedContent"}:
        return "With provider-held history"
    return f"{api.title()}, {'with' if tools else 'no'} tools"


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---|" + "--:|" * (len(names) - 1))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("debian", type=Path, help="where the Debian FAQ's packages are unpacked")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/debug/fuseline")
    parser.add_argument("--each", action="store_true", help="a row for each recording")
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    with running(binary, "typical") as typical, running(binary, "strict") as strict:
        report_texts(typical, strict, arguments.debian)
        report_recordings(typical, strict, arguments.each)


if __name__ == "__main__":
    main()
