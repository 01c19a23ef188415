"""The manual's pages, and a reader who types their blocks in order into one shell.

- A block whose first line is a comment that names a file is added to that file, and not run.
- A `text` block holds lines that the block before it must print.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.binary import BINARY, REPOSITORY
from harness.run import CODEX_TELEMETRY_OFF, TELEMETRY_OFF

FENCE = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^ *```$")
HEADING = re.compile(r"(?m)^#+ (.*)$")


@dataclass(frozen=True)
class Block:
    page: str
    # The anchor of the heading above it.
    section: str
    line: int
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"

    @property
    def file(self) -> str | None:
        comment = re.match(r"(?:#|//) (\S+\.\w+)\n", self.text)
        return comment[1] if comment else None


class Page:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path.relative_to(REPOSITORY))
        self._text = path.read_text()
        # Of the same length, so that a place in one is a place in the other.
        self._prose = FENCE.sub(lambda fence: " " * len(fence[0]), self._text)

    def __str__(self) -> str:
        return self.name

    def anchors(self, end: int | None = None) -> list[str]:
        """As GitHub makes them."""
        headings = HEADING.findall(self._prose[:end])
        return [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]

    def links(self) -> list[str]:
        return re.findall(r"\]\((?!https?:)([^)]+)\)", self._prose)

    def blocks(self) -> Iterator[Block]:
        for fence in FENCE.finditer(self._text):
            section, line = (
                self.anchors(fence.start())[-1],
                self._text.count("\n", 0, fence.start()),
            )
            text = re.sub(f"(?m)^{fence[1]}", "", fence[3])
            yield Block(self.name, section, line + 1, fence[2], text)


PAGES = [
    Page(path)
    for pattern in ("README.md", "docs/**/*.md", "examples/*/README.md")
    for path in sorted(REPOSITORY.glob(pattern))
]


class Reader:
    """Has a copy of the shipped configs, an empty home, and few programs. Every port is a free one.

    `stand_ins` maps the outside URLs that may be called to the test's own servers. Any other meets
    a proxy that is not there.
    """

    def __init__(self, home: Path, programs: Sequence[Path], stand_ins: Mapping[str, str]) -> None:
        self.home, self.folder = home, home / "fuseline"
        self._stand_ins = stand_ins
        self._ports: dict[str, int] = defaultdict(_free_port)
        for source in [REPOSITORY / "gateway.toml", *REPOSITORY.glob("examples/*/gateway.toml")]:
            self._add(self.folder / source.relative_to(REPOSITORY), source.read_text())
        self._add(home / ".codex/config.toml", CODEX_TELEMETRY_OFF)
        self._add(home / "bin/python3", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
        (home / "bin/python3").chmod(0o755)
        (home / "bin/fuseline").symlink_to(BINARY)
        for program in programs:
            (home / "bin" / program.name).symlink_to(program)

    def follow(self, blocks: Sequence[Block], given: Mapping[str, str]) -> dict[Block, str]:
        """What each block printed. `given` has commands to run before a section's first block."""
        script, pending = [_PREAMBLE], dict(given)
        for block in blocks:
            script += [pending.pop(block.section, ""), f"echo '--- {block}'", self._commands(block)]
        self._add(self.home / "script", "\n".join(script))
        proxy = self._localized("http://127.0.0.1:3128")
        environment = TELEMETRY_OFF | {
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "PATH": str(self.home / "bin"),
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "NO_PROXY": "127.0.0.1",
        }
        with (self.home / "transcript").open("w") as sink:
            shell = subprocess.Popen(
                [shutil.which("bash") or "bash", self.home / "script"],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        try:
            shell.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            transcript = (self.home / "transcript").read_text()
            # pytest shows this only when the test has failed.
            print(transcript)
        assert shell.returncode == 0, f"--- {transcript.rpartition('--- ')[2]}"
        return {it: transcript.split(f"--- {it}\n")[1].partition("--- ")[0] for it in blocks}

    def _commands(self, block: Block) -> str:
        if block.language == "sh":
            return _SERVER.sub(r"server \1", block.text)
        if block.file:
            return f"cat >>{block.file} <<'END'\n{block.text}END"
        programs = {"python": "python3 -", "js": "node --input-type=module"}
        program = programs.get(block.language)
        return f"{program} <<'END'\n{block.text}END" if program else ""

    def _add(self, path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self._localized(text))

    def _localized(self, text: str) -> str:
        local = r"(?:127\.0\.0\.1|localhost):([1-9]\d*)"
        text = re.sub(local, lambda address: f"127.0.0.1:{self._ports[address[1]]}", text)
        for outside, stand_in in self._stand_ins.items():
            text = text.replace(outside, stand_in)
        return text


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


# A person gives each of these a terminal of its own, or an `&`, and goes on once it has spoken.
_SERVER = re.compile(r"(?m)^(fuseline (?:serve|simulate|demo --stay)\b[^&#\n]*).*")

_PREAMBLE = r"""
set -euo pipefail
server() {
    local out=$HOME/server-$((servers = ${servers:-0} + 1))
    "$@" >"$out" 2>"$out.log" &
    until grep -qs '127\.0\.0\.1:' "$out"; do
        kill -0 $! || { cat "$out.log"; exit 1; }
        sleep 0.01
    done
}
"""
