"""An openai-agents agent that knows nothing of the gateway."""

from pathlib import Path

from agents import Agent, Runner, function_tool


@function_tool
def save_note(text: str) -> str:
    """Adds a line to the notes."""
    with Path("notes").open("a") as notes:
        print(text, file=notes)
    return "saved"


@function_tool
def read_file(name: str) -> str:
    """Reads a file."""
    return f"{name} is empty"


agent = Agent(name="clerk", model="gpt-4.1", tools=[save_note, read_file])
print(Runner.run_sync(agent, "Keep notes.", max_turns=100).final_output)
