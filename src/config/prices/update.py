"""Writes built_in.toml from the installed `genai-prices` and `litellm` packages.

docs/prices.md has the command, and says which figure is taken where there are several.
"""

import json
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal
from importlib import metadata
from pathlib import Path
from typing import Any

from genai_prices.data import providers

# For each provider: its name in LiteLLM, and the families that it alone sets the price of.
PROVIDERS = {
    "openai": ("openai", r"gpt-(3\.5-turbo|[4-9]|chat)|chat-latest|o\d|codex|text-embedding-"),
    "anthropic": ("anthropic", r"claude-(3|[a-z]+-\d)"),
    "google": ("gemini", r"gemini-([2-9]|embedding|.*latest)"),
    "deepseek": ("deepseek", r"deepseek-(chat|reasoner|flash|v[4-9])"),
}
# Most of what these cost is not text tokens, so a text rate would make them look cheap.
NOT_TEXT = r"audio|realtime|live|tts|transcribe|image|search|\.ft-|:"
RATES = ["input", "output", "cache_read", "cache_write", "cache_write_1h"]
# Claude Code's default models, which neither package has. The figures are those of its own cost
# report (`claude -p --output-format json`), given known token counts by a loopback server.
REPORTER = "Claude Code 2.1.358"
REPORTED = {
    "claude-opus-5-6": (4, 20, 0.2, 5, 8, 128_000),
    "claude-sonnet-5-6": (2, 10, 0.1, 2.5, 4, 128_000),
}


def exact_names(clause: Any) -> Iterator[str]:
    """The whole names in a match rule. Open-ended rules would price unknown models."""
    if hasattr(clause, "equals"):
        yield clause.equals
    for part in getattr(clause, "or_", []):
        yield from exact_names(part)


def prices_from(today: date, model: Any) -> list[Any]:
    """The price in force, those announced for later, and those for some hours of the day."""
    if not isinstance(model.prices, list):
        return [model.prices]
    current, others = None, []
    for price in model.prices:
        start = getattr(price.constraint, "start_date", None)
        if price.constraint is None or (start and start <= today):
            current = price.prices
        else:
            others.append(price.prices)
    return [current, *others]


def rate(price: Any, name: str, input_tokens: int) -> Decimal:
    value = getattr(price, f"{name}_mtok", None)
    if value is None:
        if name in ("input", "output"):
            return Decimal(0)
        return rate(price, default_of(name), input_tokens)
    reached = [tier.price for tier in getattr(value, "tiers", []) if input_tokens > tier.start]
    return Decimal(reached[-1] if reached else getattr(value, "base", value))


def default_of(name: str) -> str:
    return "cache_write" if name == "cache_write_1h" else "input"


def highest_rates(prices: list[Any], input_tokens: int) -> str:
    rates = {name: max(rate(price, name, input_tokens) for price in prices) for name in RATES}
    return ", ".join(
        f"{name} = {value.normalize():f}"
        for name, value in rates.items()
        if name in ("input", "output") or value != rates[default_of(name)]
    )


def row(name: str, prices: list[Any], max_output_tokens: int | None) -> str:
    fields = [highest_rates(prices, 0)]
    if max_output_tokens:
        fields.append(f"max_output_tokens = {max_output_tokens}")
    values = [getattr(price, f"{key}_mtok", None) for price in prices for key in RATES]
    starts = sorted({tier.start for value in values for tier in getattr(value, "tiers", [])})
    if starts:
        tiers = (f"{{ above = {start}, {highest_rates(prices, start + 1)} }}" for start in starts)
        fields.append(f"tiers = [{', '.join(tiers)}]")
    return f'"{name}" = {{ {", ".join(fields)} }}'


def rows(provider: Any, litellm: dict[str, Any], today: date) -> Iterator[str]:
    owner, families = PROVIDERS[provider.id]
    maximums = {
        name.removeprefix(f"{owner}/"): facts.get("max_output_tokens")
        for name, facts in litellm.items()
        if facts.get("litellm_provider") == owner
    }
    names = set(maximums)
    for model in provider.models:
        names |= {model.id, *exact_names(model.match)}
    for name in sorted(names):
        model = provider.find_model(name)
        if model and re.match(families, name) and not re.search(NOT_TEXT, name):
            yield row(name, prices_from(today, model), maximums.get(name))


def reported_rows(lines: list[str]) -> Iterator[str]:
    """A reported figure gives way once the packages have the model."""
    for name, figures in REPORTED.items():
        if not any(line.startswith(f'"{name}"') for line in lines):
            pairs = zip([*RATES, "max_output_tokens"], figures, strict=True)
            fields = ", ".join(f"{key} = {figure}" for key, figure in pairs)
            yield f'"{name}" = {{ {fields} }}'


def main() -> None:
    today = datetime.now(UTC).date()
    package = metadata.distribution("litellm")
    models = package.locate_file("litellm/model_prices_and_context_window_backup.json")
    litellm = json.loads(Path(str(models)).read_bytes())
    lines = [
        "# Written by update.py. US dollars per million tokens, in the form of [prices].",
        f"# Prices: genai-prices {metadata.version('genai-prices')} (MIT, Pydantic).",
        f"# Maximum output sizes: litellm {package.version} (MIT, Berri AI).",
        f'date = "{today}"',
        "",
        "[models]",
    ]
    for provider in providers:
        if provider.id in PROVIDERS:
            lines += ["", f"# {provider.name}", *rows(provider, litellm, today)]
    if reported := list(reported_rows(lines)):
        lines += ["", f"# Anthropic, from the cost report of {REPORTER}", *reported]
    Path(__file__).with_name("built_in.toml").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
