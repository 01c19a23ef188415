"""Made-up conversations, in no API's form."""

from dataclasses import dataclass
from random import Random
from typing import Any

Json = dict[str, Any]

WORDS = (
    *("the", "a", "of", "to", "and", "in", "is", "that", "for", "with", "on", "when", "we", "not"),
    *("order", "invoice", "customer", "refund", "shipment", "report", "quarter", "policy", "draft"),
    *("summarise", "compare", "explain", "check", "update", "missing", "delayed", "approved"),
)
FOREIGN_WORDS = ("Größe", "déjà", "niño", "注文", "確認してください", "заказ", "→", "🙂")
TOOL_VERBS = ("get", "search", "list", "edit", "create", "run")
TOOL_NOUNS = ("file", "order", "ticket", "page", "query", "branch")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Json


@dataclass(frozen=True)
class Text:
    is_user: bool
    text: str


@dataclass(frozen=True)
class ToolUse:
    """The model's call, and its result."""

    id: str
    name: str
    arguments: Json
    result: str


@dataclass(frozen=True)
class Conversation:
    system: str
    tools: list[Tool]
    turns: list[Text | ToolUse]


def question(random: Random) -> Conversation:
    system = prose(random, 30) if random.random() < 0.5 else ""
    return Conversation(system, [], [Text(True, prose(random, random.randint(3, 300)))])


def chat(random: Random) -> Conversation:
    count = 2 * random.randint(1, 12) + 1
    turns: list[Text | ToolUse] = [
        Text(turn % 2 == 0, prose(random, random.randint(5, 200))) for turn in range(count)
    ]
    return Conversation(prose(random, random.randint(20, 600)), [], turns)


def agent(random: Random) -> Conversation:
    """From a few KB to a few hundred, with more of the short ones."""
    names = [f"{verb}_{noun}" for verb in TOOL_VERBS for noun in TOOL_NOUNS]
    tools = [tool(random, name) for name in random.sample(names, random.randint(2, 30))]
    turns: list[Text | ToolUse] = [Text(True, prose(random, 80))]
    for _ in range(min(int(random.expovariate(1 / 25)), 140)):
        if random.random() < 0.1:
            turns += [Text(False, prose(random, 60)), Text(True, prose(random, 20))]
        arguments = {"target": prose(random, 4), "limit": random.randrange(1000)}
        result = random.choice((source, source, listing, prose))(random, random.randint(5, 600))
        call_id = f"call_{random.getrandbits(96):024x}"
        turns.append(ToolUse(call_id, random.choice(tools).name, arguments, result))
    return Conversation(prose(random, random.randint(100, 2000)), tools, turns)


def tool(random: Random, name: str) -> Tool:
    properties: Json = {
        "target": {"type": "string", "description": prose(random, 12)},
        "limit": {"type": "integer", "minimum": 0, "description": prose(random, 8)},
    }
    if random.random() < 0.5:
        properties["mode"] = {"type": "string", "enum": random.sample(WORDS, 3)}
    if random.random() < 0.3:
        properties["labels"] = {"type": "array", "items": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": ["target"]}
    return Tool(name, prose(random, random.randint(10, 120)), schema)


def prose(random: Random, words: int) -> str:
    vocabulary = WORDS + FOREIGN_WORDS if random.random() < 0.1 else WORDS
    paragraphs = (random.choices(vocabulary, k=min(left, 70)) for left in range(words, 0, -70))
    return ".\n\n".join(" ".join(paragraph) for paragraph in paragraphs) + "."


def source(random: Random, words: int) -> str:
    forms = ("def {}_{}({}):", '    {}.{}("{}")', "\tif {} < {}: return {}", "    # {} {} {}")
    lines = (random.choice(forms).format(*random.choices(WORDS, k=3)) for _ in range(words // 4))
    return "\n".join(("import os", *lines))


def listing(random: Random, words: int) -> str:
    """JSON inside a string, as most tools that call an API return."""
    rows = (
        f'{{"id": {random.randrange(10**6)}, "title": "{" ".join(random.choices(WORDS, k=5))}"}}'
        for _ in range(words // 10)
    )
    return f"[{', '.join(rows)}]"
