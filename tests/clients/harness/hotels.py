"""A server built on the official `mcp` package, on loopback, that remembers what it booked."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn
from mcp.server.mcpserver import Context, MCPServer


@dataclass(frozen=True)
class Hotels:
    url: str
    booked: list[str]


@contextmanager
def serving(*, json_replies: bool, stateless: bool) -> Iterator[Hotels]:
    booked: list[str] = []
    app = _tools(booked).streamable_http_app(json_response=json_replies, stateless_http=stateless)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    # The socket listens already, so a request that comes before the server is up waits for it.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Hotels(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", booked)
        finally:
            server.should_exit = True
            thread.join()


def _tools(booked: list[str]) -> MCPServer:
    server = MCPServer("hotels", log_level="WARNING")

    @server.tool()
    async def rooms(city: str, context: Context) -> str:
        await context.report_progress(1, 2)
        return f"Two rooms in {city}"

    @server.tool()
    def book(city: str) -> str:
        booked.append(city)
        return f"Booked in {city}"

    return server
