"""An HTTP/1.1 client that keeps its connection, and costs less than the gateway that it calls."""

import asyncio
import ssl
from dataclasses import dataclass


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes


class Client:
    def __init__(self, port: int, tls: ssl.SSLContext | None = None) -> None:
        self.port = port
        self.tls = tls
        self.streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def send(self, line: str, headers: str, body: bytes = b"", leave: bool = False) -> Reply:
        """Each of the `headers` ends in CRLF. With `leave`, it hangs up after the first chunk."""
        if self.streams is None:
            self.streams = await asyncio.open_connection("127.0.0.1", self.port, ssl=self.tls)
        reader, writer = self.streams
        head = f"{line} HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\n{headers}"
        writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

        first, *lines = (await reader.readuntil(b"\r\n\r\n"))[:-4].decode().split("\r\n")
        fields = dict(it.lower().split(": ", 1) for it in lines)
        if "content-length" in fields:
            content = await reader.readexactly(int(fields["content-length"]))
        else:
            content = await read_chunks(reader, only_first=leave)
        if leave or fields.get("connection") == "close":
            self.close()
        return Reply(int(first.split()[1]), fields, content)

    def close(self) -> None:
        if self.streams is not None:
            self.streams[1].close()
            self.streams = None


async def read_chunks(reader: asyncio.StreamReader, only_first: bool) -> bytes:
    chunks = []
    while True:
        size = int(await reader.readuntil(b"\r\n"), 16)
        chunks.append((await reader.readexactly(size + 2))[:-2])
        if size == 0 or only_first:
            return b"".join(chunks)
