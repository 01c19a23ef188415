"""Searches for fares, has a model summarise them, and sends the summary."""

import os
import sys

import httpx
from openai import OpenAI

TRIP = "Stockholm to Mariehamn"
TRIES = 10

# `fuseline run` sets these two variables, and those that the SDK reads.
services = httpx.Client(
    base_url=f"{os.environ['FUSELINE_BASE_URL']}/services",
    headers={"Authorization": f"Bearer {os.environ['FUSELINE_ENVELOPE']}"},
    timeout=1,
)


def post(step: str, path: str, body: dict[str, str]) -> httpx.Response:
    """Tries again after a timeout. The key makes a repeat join the call that is still running."""
    for _ in range(TRIES):
        try:
            return services.post(path, json=body, headers={"Idempotency-Key": step})
        except httpx.TimeoutException:
            print(f"{step}: timed out, trying again")
    sys.exit(f"{step}: no answer")


def summarise(fares: str) -> str:
    completion = OpenAI().chat.completions.create(
        model="gpt-4.1-mini",
        messages=[{"role": "user", "content": f"In one line, the best fare for {TRIP}: {fares}"}],
        extra_headers={"Idempotency-Key": "summarise"},
    )
    return completion.choices[0].message.content or ""


def main() -> None:
    # Careless on purpose: when the search fails, the model gets the error and makes a guess.
    fares = post("search", "/search/fares", {"trip": TRIP})
    print(f"search: {fares.status_code}")

    sent = post("notify", "/notify/messages", {"text": summarise(fares.text)})
    if not sent.is_success:
        sys.exit(f"notify: {sent.status_code} {sent.text}")
    print("notify: sent")


if __name__ == "__main__":
    main()
