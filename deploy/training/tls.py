"""Certificates for loopback, and TLS in front of a simulator, which has none of its own."""

import asyncio
import shutil
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from processes import TrainingError, run

OPENSSL_CONFIG = """
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
subjectAltName = IP:127.0.0.1
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
"""
# Both OpenSSL and the LibreSSL of macOS know these options.
OPENSSL_COMMANDS = (
    "ecparam -name prime256v1 -genkey -noout -out ca.key",
    "ecparam -name prime256v1 -genkey -noout -out server.key",
    "req -config openssl.cnf -new -x509 -sha256 -days 2 -extensions authority"
    " -subj /CN=authority -key ca.key -out ca.pem",
    "req -config openssl.cnf -new -sha256 -subj /CN=server -key server.key -out server.csr",
    "x509 -req -sha256 -days 2 -set_serial 1 -extfile openssl.cnf -extensions server"
    " -CA ca.pem -CAkey ca.key -in server.csr -out server.pem",
)


def make_certificates(folder: Path) -> None:
    """Writes `ca.pem`, `server.pem` and `server.key`."""
    openssl = shutil.which("openssl")
    if openssl is None:
        raise TrainingError("openssl is needed to make certificates")
    (folder / "openssl.cnf").write_text(OPENSSL_CONFIG)
    for command in OPENSSL_COMMANDS:
        run([openssl, *command.split()], folder)


def client_context(folder: Path) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=folder / "ca.pem")


@asynccontextmanager
async def relay(folder: Path, port: int) -> AsyncIterator[int]:
    """Gives a port that takes TLS, and passes the bytes on to `port`."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        plain_reader, plain_writer = await asyncio.open_connection("127.0.0.1", port)
        # Python 3.11 prints a traceback for each handler that is cancelled as the program ends.
        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, plain_writer), copy(plain_reader, writer))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    listener = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    try:
        yield listener.sockets[0].getsockname()[1]
    finally:
        listener.close()


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 18):
            writer.write(data)
            await writer.drain()
    writer.close()
