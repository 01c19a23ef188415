"""The task that every agent is given, as both the agent and the scripted model know it."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """The model calls a tool `tool_calls` times, one call in each turn, and then answers."""

    tool_calls: int = 2
    tool_seconds: float = 0

    def command(self, run: int, turn: int) -> str:
        # Each command is different, as in an agent that is making progress.
        return f"echo run {run} step {turn} && sleep {self.tool_seconds:g}"


def prompt(run: int) -> str:
    return f"This is drill run {run}. Do each step, and say when you are done."


def run_named_in(text: str) -> int | None:
    found = re.search(r"This is drill run (\d+)\.", text)
    return int(found[1]) if found else None


def final_answer(run: int) -> str:
    return f"Run {run} is done."


# This is the name of Claude Code's shell tool. The SDK agents declare one like it.
TOOL = "Bash"
