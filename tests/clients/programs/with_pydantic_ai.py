"""A pydantic-ai agent that knows nothing of the gateway. Its argument is the model."""

import sys
from pathlib import Path

from pydantic_ai import Agent

agent = Agent(sys.argv[1])


@agent.tool_plain
def save_note(text: str) -> str:
    """Adds a line to the notes."""
    with Path("notes").open("a") as notes:
        print(text, file=notes)
    return "saved"


@agent.tool_plain
def read_file(name: str) -> str:
    """Reads a file."""
    return f"{name} is empty"


print(agent.run_sync("Keep notes.").output)
