"""A conversation as each API's request, and how that API's complete answer ends."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from conversations import Conversation, Json, Text


@dataclass(frozen=True)
class Ask:
    conversation: Conversation
    model: str
    stream: bool
    cap: int | None


@dataclass(frozen=True)
class Encoded:
    path: str
    body: Json
    # Only a complete answer holds this.
    ending: bytes
    credential_header: str = "Authorization: Bearer "
    headers: dict[str, str] = field(default_factory=dict)


Api = Callable[[Ask], Encoded]


def chat(ask: Ask) -> Encoded:
    system = ask.conversation.system
    history: list[Json] = [{"role": "system", "content": system}] if system else []
    for turn in ask.conversation.turns:
        if isinstance(turn, Text):
            history.append({"role": role(turn), "content": turn.text})
            continue
        function = {"name": turn.name, "arguments": json.dumps(turn.arguments)}
        call = {"id": turn.id, "type": "function", "function": function}
        history.append({"role": "assistant", "content": None, "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": turn.id, "content": turn.result})
    # Clients differ in these two, and the gateway has to add the usage where it is not asked for.
    is_recent_client = len(system) % 2 == 0
    body = present(
        messages=history,
        model=ask.model,
        max_completion_tokens=is_recent_client and ask.cap,
        max_tokens=not is_recent_client and ask.cap,
        stream=ask.stream,
        stream_options=ask.stream and is_recent_client and {"include_usage": True},
        tools=[{"type": "function", "function": it} for it in functions(ask, "parameters")],
    )
    return Encoded("/v1/chat/completions", body, b"[DONE]" if ask.stream else b'"finish_reason"')


def responses(ask: Ask) -> Encoded:
    items: list[Json] = []
    for turn in ask.conversation.turns:
        if isinstance(turn, Text):
            part = {"type": "input_text" if turn.is_user else "output_text", "text": turn.text}
            items.append({"type": "message", "role": role(turn), "content": [part]})
            continue
        call = {"call_id": turn.id, "name": turn.name, "arguments": json.dumps(turn.arguments)}
        items.append({"type": "function_call", **call})
        items.append({"type": "function_call_output", "call_id": turn.id, "output": turn.result})
    tools = [{"type": "function", **it} for it in functions(ask, "parameters")]
    body = present(
        model=ask.model,
        instructions=ask.conversation.system,
        input=items,
        tools=tools,
        max_output_tokens=ask.cap,
        stream=ask.stream,
    )
    # Agents send their whole history each time, and ask the provider to keep nothing.
    if tools:
        body["store"] = False
    return Encoded("/v1/responses", body, b"response.completed" if ask.stream else b'"completed"')


def messages(ask: Ask) -> Encoded:
    history: list[Json] = []
    for turn in ask.conversation.turns:
        if isinstance(turn, Text):
            history.append({"role": role(turn), "content": turn.text})
            continue
        call = {"type": "tool_use", "id": turn.id, "name": turn.name, "input": turn.arguments}
        result = {"type": "tool_result", "tool_use_id": turn.id, "content": turn.result}
        history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    system = ask.conversation.system
    cached = {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}
    body = present(
        max_tokens=ask.cap or 32000,
        messages=history,
        model=ask.model,
        system=[cached] if ask.conversation.tools else system,
        tools=functions(ask, "input_schema"),
        stream=ask.stream,
    )
    ending = b"message_stop" if ask.stream else b'"stop_reason"'
    return Encoded("/v1/messages", body, ending, "x-api-key: ", {"anthropic-version": "2023-06-01"})


def gemini(ask: Ask) -> Encoded:
    contents: list[Json] = []
    for turn in ask.conversation.turns:
        if isinstance(turn, Text):
            author = "user" if turn.is_user else "model"
            contents.append({"role": author, "parts": [{"text": turn.text}]})
            continue
        call = {"name": turn.name, "args": turn.arguments}
        result = {"name": turn.name, "response": {"output": turn.result}}
        contents.append({"role": "model", "parts": [{"functionCall": call}]})
        contents.append({"role": "user", "parts": [{"functionResponse": result}]})
    system = ask.conversation.system
    tools = functions(ask, "parametersJsonSchema")
    body = present(
        contents=contents,
        systemInstruction=system and {"parts": [{"text": system}]},
        tools=tools and [{"functionDeclarations": tools}],
        generationConfig=present(maxOutputTokens=ask.cap),
    )
    method = "streamGenerateContent?alt=sse" if ask.stream else "generateContent"
    path = f"/v1beta/models/{ask.model}:{method}"
    return Encoded(path, body, b'"finishReason"', "x-goog-api-key: ")


def converse(ask: Ask) -> Encoded:
    history: list[Json] = []
    for turn in ask.conversation.turns:
        if isinstance(turn, Text):
            history.append({"role": role(turn), "content": [{"text": turn.text}]})
            continue
        call = {"toolUseId": turn.id, "name": turn.name, "input": turn.arguments}
        result = {"toolUseId": turn.id, "content": [{"text": turn.result}]}
        history.append({"role": "assistant", "content": [{"toolUse": call}]})
        history.append({"role": "user", "content": [{"toolResult": result}]})
    system = ask.conversation.system
    tools = [
        {"toolSpec": {**it, "inputSchema": {"json": it["inputSchema"]}}}
        for it in functions(ask, "inputSchema")
    ]
    body = present(
        messages=history,
        system=system and [{"text": system}],
        toolConfig=present(tools=tools),
        inferenceConfig=present(maxTokens=ask.cap),
    )
    method = "converse-stream" if ask.stream else "converse"
    return Encoded(f"/model/{ask.model}/{method}", body, b'"stopReason"')


def embeddings(ask: Ask) -> Encoded:
    texts = [turn.text for turn in ask.conversation.turns if isinstance(turn, Text)]
    body = {"input": texts, "model": ask.model, "encoding_format": "base64"}
    return Encoded("/v1/embeddings", body, b'"embedding"')


def count_tokens(ask: Ask) -> Encoded:
    call = messages(ask)
    del call.body["max_tokens"]
    path = "/v1/messages/count_tokens"
    return Encoded(path, call.body, b'"input_tokens"', call.credential_header, call.headers)


def role(turn: Text) -> str:
    return "user" if turn.is_user else "assistant"


def functions(ask: Ask, schema_key: str) -> list[Json]:
    return [
        {"name": tool.name, "description": tool.description, schema_key: tool.schema}
        for tool in ask.conversation.tools
    ]


def present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
