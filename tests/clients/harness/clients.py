"""Every way in which the tests call a model: an SDK, one of its APIs, and a mode."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.answer import Api, Json
from harness.conversation import CONVERSATIONS, Conversation, Tool
from harness.sdks import Call, Mode, Sdk


@dataclass(frozen=True)
class Variant:
    sdk: str
    api: Api
    mode: Mode

    def __str__(self) -> str:
        return f"{self.sdk}-{self.api}-{self.mode}"


@dataclass(frozen=True)
class Client:
    sdk: Sdk
    api: Api
    mode: Mode

    def converse(
        self, url: str, key: str, *, model: str = "mock-model", tools: Sequence[Tool] = ()
    ) -> Conversation:
        def send(params: Json) -> list[Json]:
            return self.sdk(Call(url, key, self.api, self.mode, params))

        return CONVERSATIONS[self.api](send, self.mode, model, tools)


VARIANTS = [
    *(
        Variant(sdk, api, mode)
        for sdk in ("openai_python", "openai_node")
        for api in (Api.CHAT, Api.RESPONSES)
        for mode in Mode
    ),
    *(Variant("anthropic_python", Api.MESSAGES, mode) for mode in Mode),
    # This SDK has no helper that assembles a stream.
    *(Variant("google_genai", Api.GEMINI, mode) for mode in (Mode.PLAIN, Mode.ITERATED)),
]
STREAMING = [variant for variant in VARIANTS if variant.mode is not Mode.PLAIN]
