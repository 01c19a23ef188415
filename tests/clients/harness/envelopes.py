"""Signing keys, and the two ways in which users mint envelopes with them."""

import secrets
import time
from pathlib import Path
from uuid import uuid4

import jwt

from harness import binary

ALGORITHMS = ("HS256", "EdDSA")


class Keys:
    """One key of each algorithm. Every envelope minted here is for a new workflow."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._signing = {"HS256": folder / "secret", "EdDSA": folder / "pair.key.pem"}
        self._signing["HS256"].write_text(secrets.token_hex(32))
        binary.run("keygen", "--alg", "EdDSA", "--out", folder / "pair")

    def config(self) -> str:
        """Both keys as a gateway holds them: it has only the public half of the pair."""
        return "".join(self._entry(algorithm) for algorithm in ALGORITHMS)

    def mint_with_cli(self, algorithm: str = "EdDSA", **ceilings: int) -> str:
        config = self._folder / "mint.toml"
        private = f'private_key_file = "{self._signing["EdDSA"]}"' if algorithm == "EdDSA" else ""
        config.write_text(_UNUSED_ROUTE + self._entry(algorithm) + private)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in ceilings.items()]
        flags += [f"--workflow={uuid4()}", "--ttl=1h"]
        return binary.run("mint", "--config", config, *flags).strip()

    def mint_with_pyjwt(self, algorithm: str = "EdDSA", **claims: object) -> str:
        required = {"sub": str(uuid4()), "exp": int(time.time()) + 3600}
        return jwt.encode(required | claims, self._signing[algorithm].read_text(), algorithm)

    def _entry(self, algorithm: str) -> str:
        source = {
            "HS256": f'secret_file = "{self._signing["HS256"]}"',
            "EdDSA": f'public_key_file = "{self._folder / "pair.pub.pem"}"',
        }
        return f'[[envelope.keys]]\nkid = "{algorithm}"\nalg = "{algorithm}"\n{source[algorithm]}\n'


# A config needs a route even when it is only minted from.
_UNUSED_ROUTE = """
[upstreams.unused]
base_url = "http://127.0.0.1/v1"
apis = ["chat"]
[routes.unused]
targets = [{ upstream = "unused" }]
"""
