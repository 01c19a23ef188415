"""The processes that training starts. None inherits a variable, so none can find a real key."""

import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# Seconds. It only ends a hang, so it allows for a slow or emulated machine.
PATIENCE = 120

Command = Sequence[str | Path]

# An instrumented binary always writes its counts. Only a gateway's belong in the profile.
ENVIRONMENT = {"LLVM_PROFILE_FILE": os.devnull, "AWS_EC2_METADATA_DISABLED": "true"}


class TrainingError(Exception):
    pass


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    log: Path

    def wait_for(self, pattern: str) -> str:
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern, self.log.read_text(), re.MULTILINE)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.error("did not start")
            time.sleep(0.02)
        return found[0]

    def stop_cleanly(self) -> None:
        """A process writes its counts as it exits, and not if it is killed."""
        self.process.terminate()
        if (code := self.process.wait(PATIENCE)) != 0:
            raise self.error(f"exited with {code}")

    def error(self, problem: str) -> TrainingError:
        return TrainingError(f"{self.log.stem} {problem}:\n{self.log.read_text()[-2000:]}")


@contextmanager
def server(command: Command, log: Path, variables: Mapping[str, str] = {}) -> Iterator[Server]:
    """Runs in the folder of `log`, until the block ends."""
    with log.open("wb") as sink:
        process = subprocess.Popen(
            command,
            cwd=log.parent,
            env={**ENVIRONMENT, **variables},
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
        )
    try:
        yield Server(process, log)
    finally:
        process.kill()
        process.wait()


def run(command: Command, folder: Path) -> None:
    result = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if result.returncode != 0:
        raise TrainingError(f"{command[0]} {command[1]} failed:\n{result.stderr}")
