"""An agent's side of a conversation in each API: it keeps the history and reads the replies."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.answer import Answer, Api, Json, ToolCall
from harness.sdks import Mode


@dataclass(frozen=True)
class Tool:
    name: str
    schema: Json


class Conversation(ABC):
    def __init__(
        self, send: Callable[[Json], list[Json]], mode: Mode, model: str, tools: Sequence[Tool]
    ) -> None:
        self._send = send
        self._mode = mode
        self._model = model
        self._tools = tools
        self._history: list[Json] = []
        self._call_ids: list[str] = []

    def say(self, text: str) -> Answer:
        self._history.append(self._user_turn(text))
        return self._ask()

    def report(self, *results: str) -> Answer:
        """Returns a result for each tool call of the last answer."""
        self._history += self._result_turns(list(zip(self._call_ids, results, strict=True)))
        return self._ask()

    def _ask(self) -> Answer:
        replies = self._send({"model": self._model} | self._params())
        return self._hear(self._join(replies) if self._mode is Mode.ITERATED else replies[0])

    def _user_turn(self, text: str) -> Json:
        return {"role": "user", "content": text}

    @abstractmethod
    def _result_turns(self, results: list[tuple[str, str]]) -> list[Json]: ...

    @abstractmethod
    def _params(self) -> Json: ...

    @abstractmethod
    def _join(self, events: list[Json]) -> Json:
        """One reply from a stream's deltas, as a user's own loop would build it."""

    @abstractmethod
    def _hear(self, reply: Json) -> Answer:
        """Adds a reply to the history."""


class Chat(Conversation):
    def _result_turns(self, results: list[tuple[str, str]]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": key, "content": text} for key, text in results]

    def _params(self) -> Json:
        functions = [{"name": tool.name, "parameters": tool.schema} for tool in self._tools]
        tools = [{"type": "function", "function": function} for function in functions]
        return {"messages": self._history} | _declared(tools)

    def _join(self, events: list[Json]) -> Json:
        text, finish_reason = "", None
        calls: dict[int, Json] = {}
        for event in events:
            # The usual loop, which breaks on a usage chunk that its author did not ask for.
            choice = event["choices"][0]
            text += choice["delta"].get("content") or ""
            finish_reason = choice.get("finish_reason") or finish_reason
            for delta in choice["delta"].get("tool_calls") or []:
                empty = {"id": delta.get("id"), "function": {"name": "", "arguments": ""}}
                function = calls.setdefault(delta["index"], empty)["function"]
                for field in function:
                    function[field] += delta["function"].get(field) or ""
        message = {"content": text, "tool_calls": list(calls.values())}
        return {"choices": [{"message": message, "finish_reason": finish_reason}]}

    def _hear(self, reply: Json) -> Answer:
        [choice] = reply["choices"]
        text = choice["message"].get("content") or ""
        functions = {
            call["id"]: _only(call["function"], "name", "arguments")
            for call in choice["message"].get("tool_calls") or []
        }
        calls = [{"id": key, "type": "function", "function": f} for key, f in functions.items()]
        turn = {"role": "assistant", "content": text}
        self._history.append(turn | ({"tool_calls": calls} if calls else {}))
        self._call_ids = list(functions)
        finished = choice.get("finish_reason") is not None
        return Answer(text, tuple(map(_function_call, functions.values())), finished)


class Responses(Conversation):
    def _result_turns(self, results: list[tuple[str, str]]) -> list[Json]:
        kind = "function_call_output"
        return [{"type": kind, "call_id": key, "output": text} for key, text in results]

    def _params(self) -> Json:
        tools = [{"type": "function", "name": t.name, "parameters": t.schema} for t in self._tools]
        return {"input": self._history} | _declared(tools)

    def _join(self, events: list[Json]) -> Json:
        items: dict[int, Json] = {}
        status = None
        for event in events:
            match event["type"].removeprefix("response."):
                case "output_item.added":
                    items[event["output_index"]] = event["item"]
                case "content_part.added":
                    items[event["output_index"]]["content"].append(event["part"])
                case "output_text.delta":
                    parts = items[event["output_index"]]["content"]
                    parts[event["content_index"]]["text"] += event["delta"]
                case "function_call_arguments.delta":
                    items[event["output_index"]]["arguments"] += event["delta"]
                case "completed" | "incomplete":
                    status = event["response"]["status"]
        return {"output": list(items.values()), "status": status}

    def _hear(self, reply: Json) -> Answer:
        parts = [part for item in _of_type(reply["output"], "message") for part in item["content"]]
        text = "".join(part["text"] for part in _of_type(parts, "output_text"))
        calls = _of_type(reply["output"], "function_call")
        self._history += [{"role": "assistant", "content": text}] if text else []
        self._history += [_only(call, "type", "call_id", "name", "arguments") for call in calls]
        self._call_ids = [call["call_id"] for call in calls]
        finished = reply["status"] in ("completed", "incomplete")
        return Answer(text, tuple(map(_function_call, calls)), finished)


class Messages(Conversation):
    def _result_turns(self, results: list[tuple[str, str]]) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": key, "content": t} for key, t in results]
        return [{"role": "user", "content": blocks}]

    def _params(self) -> Json:
        tools = [{"name": tool.name, "input_schema": tool.schema} for tool in self._tools]
        return {"messages": self._history, "max_tokens": 1024} | _declared(tools)

    def _join(self, events: list[Json]) -> Json:
        blocks = []
        for start in _of_type(events, "content_block_start"):
            deltas = _of_type(events, "content_block_delta")
            deltas = [event["delta"] for event in deltas if event["index"] == start["index"]]
            block = start["content_block"]
            for field in block.keys() & {"text", "thinking", "signature"}:
                block[field] += "".join(delta.get(field, "") for delta in deltas)
            if arguments := "".join(delta.get("partial_json", "") for delta in deltas):
                block["input"] = json.loads(arguments)
            blocks.append(block)
        endings = _of_type(events, "message_delta")
        return {"content": blocks} | (endings[-1]["delta"] if endings else {})

    def _hear(self, reply: Json) -> Answer:
        text = "".join(block["text"] for block in _of_type(reply["content"], "text"))
        uses = _of_type(reply["content"], "tool_use")
        self._history.append({"role": "assistant", "content": reply["content"]})
        self._call_ids = [use["id"] for use in uses]
        calls = tuple(ToolCall(use["name"], use["input"]) for use in uses)
        return Answer(text, calls, "stop_reason" in reply)


class Gemini(Conversation):
    def _user_turn(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def _result_turns(self, results: list[tuple[str, str]]) -> list[Json]:
        responses = [{"name": name, "response": {"output": text}} for name, text in results]
        return [{"role": "user", "parts": [{"function_response": r} for r in responses]}]

    def _params(self) -> Json:
        functions = [{"name": t.name, "parameters_json_schema": t.schema} for t in self._tools]
        config = _declared([{"function_declarations": functions}] if functions else [])
        return {"contents": self._history, "config": config or None}

    def _join(self, events: list[Json]) -> Json:
        candidates = [candidate for event in events for candidate in event["candidates"]]
        parts = [part for c in candidates for part in c.get("content", {}).get("parts", [])]
        return {"candidates": [candidates[-1] | {"content": {"role": "model", "parts": parts}}]}

    def _hear(self, reply: Json) -> Answer:
        [candidate] = reply["candidates"]
        parts = candidate["content"]["parts"]
        text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
        functions = [part["function_call"] for part in parts if "function_call" in part]
        self._history.append(candidate["content"])
        self._call_ids = [function["name"] for function in functions]
        calls = tuple(ToolCall(function["name"], function["args"]) for function in functions)
        return Answer(text, calls, "finish_reason" in candidate)


CONVERSATIONS: dict[Api, type[Conversation]] = {
    Api.CHAT: Chat,
    Api.RESPONSES: Responses,
    Api.MESSAGES: Messages,
    Api.GEMINI: Gemini,
}


def _declared(tools: list[Json]) -> Json:
    return {"tools": tools} if tools else {}


def _function_call(function: Json) -> ToolCall:
    return ToolCall(function["name"], json.loads(function["arguments"]))


def _of_type(items: list[Json], kind: str) -> list[Json]:
    return [item for item in items if item["type"] == kind]


def _only(fields: Json, *names: str) -> Json:
    return {name: fields[name] for name in names}
