"""The agents. Each keeps its own default retries and timeouts, and knows only a URL and a key."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from tempfile import TemporaryDirectory
from typing import Any, Literal

import anthropic
import httpx2
import openai

from drill.task import TOOL, Task, prompt

# It does the run with the given number, and returns the model's last words.
Runner = Callable[[int], Awaitable[str]]


class RunError(Exception):
    """The agent gave up."""


@dataclass(frozen=True)
class Agent:
    client: Literal["openai", "anthropic", "claude-code"]
    streamed: bool
    # This many runs start together, with one key.
    width: int

    @property
    def name(self) -> str:
        stream = "-stream" if self.streamed and self.client != "claude-code" else ""
        return f"{self.client}{stream}-x{self.width}"

    @property
    def provider(self) -> str:
        return "openai" if self.client == "openai" else "anthropic"

    def connect(self, url: str, key: str, task: Task) -> AbstractAsyncContextManager[Runner]:
        match self.client:
            case "openai":
                return _openai(url, key, task, self.streamed)
            case "anthropic":
                return _anthropic(url, key, task, self.streamed)
            case "claude-code":
                return _claude_code(url, key)


@asynccontextmanager
async def _openai(url: str, key: str, task: Task, streamed: bool) -> AsyncIterator[Runner]:
    http = openai.DefaultAsyncHttpxClient(trust_env=False)
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, http_client=http)
    tools = [{"type": "function", "function": {"name": TOOL, "parameters": _TOOL_SCHEMA}}]

    async def run(number: int) -> str:
        messages: list[object] = [
            {"role": "system", "content": _INSTRUCTIONS},
            {"role": "user", "content": prompt(number)},
        ]
        request: dict[str, Any] = {"model": "gpt-4.1", "tools": tools, "messages": messages}
        while True:
            if streamed:
                async with client.chat.completions.stream(**request) as stream:
                    message: Any = (await stream.get_final_completion()).choices[0].message
            else:
                message = (await client.chat.completions.create(**request)).choices[0].message
            if not message.tool_calls:
                return message.content or ""
            call = message.tool_calls[0]
            function = {"name": call.function.name, "arguments": call.function.arguments}
            calls = [{"id": call.id, "type": "function", "function": function}]
            result = await _use_tool(task, call.function.arguments)
            messages.append({"role": "assistant", "tool_calls": calls})
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    async with client:
        yield _giving_up_on(openai.OpenAIError, run)


@asynccontextmanager
async def _anthropic(url: str, key: str, task: Task, streamed: bool) -> AsyncIterator[Runner]:
    http = anthropic.DefaultAsyncHttpxClient(trust_env=False)
    client = anthropic.AsyncAnthropic(base_url=url, api_key=key, http_client=http)

    async def run(number: int) -> str:
        messages: list[object] = [{"role": "user", "content": prompt(number)}]
        request: dict[str, Any] = {
            "model": _CLAUDE_MODEL,
            "max_tokens": 4096,
            "system": _INSTRUCTIONS,
            "tools": [{"name": TOOL, "input_schema": _TOOL_SCHEMA}],
            "messages": messages,
        }
        while True:
            if streamed:
                async with client.messages.stream(**request) as stream:
                    block: Any = (await stream.get_final_message()).content[-1]
            else:
                block = (await client.messages.create(**request)).content[-1]
            if block.type != "tool_use":
                return str(block.text)
            call = {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
            output = await _use_tool(task, block.input["command"])
            result = {"type": "tool_result", "tool_use_id": block.id, "content": output}
            messages.append({"role": "assistant", "content": [call]})
            messages.append({"role": "user", "content": [result]})

    async with client:
        yield _giving_up_on(anthropic.AnthropicError, run)


async def _use_tool(task: Task, command: str) -> str:
    await asyncio.sleep(task.tool_seconds)
    return f"Ran {command}"


def _giving_up_on(sdk_error: type[Exception], run: Runner) -> Runner:
    async def guarded(number: int) -> str:
        try:
            return await run(number)
        # The SDKs do not wrap every error that breaks a stream.
        except (sdk_error, httpx2.HTTPError) as error:
            raise RunError(f"{type(error).__name__}: {error}") from error

    return guarded


@asynccontextmanager
async def _claude_code(url: str, key: str) -> AsyncIterator[Runner]:
    # The package's own `claude` is put in place by an install script, and those are not run.
    program = next(_NODE_PACKAGES.glob("@anthropic-ai/claude-code-*/claude"), None)
    if program is None:
        raise FileNotFoundError("Claude Code is not installed. Run `tests/run install`.")

    async def run(number: int) -> str:
        with TemporaryDirectory(prefix="drill-", ignore_cleanup_errors=True) as home:
            process = await asyncio.create_subprocess_exec(
                *(program, "-p", prompt(number), "--model", _CLAUDE_MODEL, "--allowedTools", TOOL),
                cwd=home,
                env={
                    "HOME": home,
                    "TMPDIR": home,
                    "PATH": os.defpath,
                    "ANTHROPIC_BASE_URL": url,
                    "ANTHROPIC_API_KEY": key,
                    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                    "DO_NOT_TRACK": "1",
                },
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
            )
            try:
                stdout, stderr = await process.communicate()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            raise RunError(f"exit code {process.returncode}: {(stdout + stderr).decode().strip()}")
        return stdout.decode().strip()

    yield run


_CLAUDE_MODEL = "claude-sonnet-4-6"
_NODE_PACKAGES = Path(__file__).parents[2] / "target/node/node_modules"
# This brings a prompt to about 2,000 tokens, so that sending one twice shows on the bill.
_INSTRUCTIONS = "Work through the task one step at a time. " * 190
_TOOL_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
