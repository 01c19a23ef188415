"""The gateway's config. Whatever it does not name keeps its default, as logging does."""

from dataclasses import dataclass

SECRET = "a secret that signs only training envelopes"
ADMIN_TOKEN = "a-token-that-opens-only-a-training-gateway"
VARIABLES = {
    "SECRET": SECRET,
    "ADMIN_TOKEN": ADMIN_TOKEN,
    "PROVIDER_KEY": "dummy",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    # In place of the system's authorities, whose parsing would count as busy code.
    "SSL_CERT_FILE": "../ca.pem",
}


@dataclass(frozen=True)
class Vendor:
    name: str
    settings: str
    path: str
    # The model picks the simulator, so these are in the order of `HEALTHY`.
    models: tuple[str, str, str, str]


@dataclass(frozen=True)
class Deployment:
    name: str
    # Its part of all the calls.
    share: float
    workers: int
    tls: bool = False
    redis: bool = False


HEALTHY = ("quick", "quick-tls", "paced", "paced-tls")
KEY = 'api_key_env = "PROVIDER_KEY"'
AWS = 'provider = "bedrock"\nregion = "us-east-1"'

OPENAI = Vendor(
    "openai",
    f'provider = "openai"\n{KEY}',
    "/v1",
    ("gpt-4.1-mini", "gpt-4o", "gpt-4.1", "gpt-5"),
)
ANTHROPIC = Vendor(
    "anthropic",
    f'provider = "anthropic"\n{KEY}',
    "/v1",
    ("claude-haiku-4-5", "claude-opus-4-5", "claude-sonnet-4-5", "claude-sonnet-4-6"),
)
GOOGLE = Vendor(
    "google",
    f'provider = "gemini"\napis = ["gemini"]\n{KEY}',
    "/v1beta",
    ("gemini-2.5-flash-lite", "gemini-3-flash-preview", "gemini-2.5-flash", "gemini-2.5-pro"),
)
BEDROCK_CLAUDE = Vendor(
    "bedrock-claude",
    AWS,
    "",
    (
        "us.anthropic.claude-haiku-4-5-20251001-v1:0",
        "us.anthropic.claude-opus-4-5-20251101-v1:0",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "us.anthropic.claude-sonnet-4-6",
    ),
)
BEDROCK_NOVA = Vendor(
    "bedrock-nova",
    AWS,
    "",
    (
        "amazon.nova-micro-v1:0",
        "amazon.nova-lite-v1:0",
        "amazon.nova-pro-v1:0",
        "us.amazon.nova-pro-v1:0",
    ),
)
VENDORS = (OPENAI, ANTHROPIC, GOOGLE, BEDROCK_CLAUDE, BEDROCK_NOVA)

# Each vendor has these routes too, as `VENDOR-NAME`. The values are their targets' simulators.
ALIASES = {
    "alias": ("quick",),
    "long": ("long",),
    "throttled": ("throttled", "quick"),
    "failing": ("failing", "quick"),
    "down": ("failing",),
    "cut": ("cut",),
    "refusing": ("refusing",),
}

COMMON = """
[admin]
token_env = "ADMIN_TOKEN"

[[envelope.keys]]
kid = "pair"
alg = "EdDSA"
public_key_file = "../pair.pub.pem"
private_key_file = "../pair.key.pem"

[[envelope.keys]]
kid = "shared"
alg = "HS256"
secret_env = "SECRET"

[tenants.support]
max_usd = 1000000
period = "month"

[tenants.research]
rpm = 10000000

# A failure that is waited out takes time, and adds nothing to the counts.
[retry]
wait = "0s"
base_delay = "5ms"
max_delay = "20ms"

[routes."text-embedding-*"]
targets = [{ upstream = "openai-quick" }]
"""


def gateway_toml(deployment: Deployment, origins: dict[str, str]) -> str:
    """It is for a folder inside the one that holds the certificates and the key pair."""
    lines = ["[server]", 'listen = "127.0.0.1:0"', 'admin_listen = "127.0.0.1:0"']
    lines += [f"workers = {deployment.workers}", 'drain_notice = "0s"']
    if deployment.tls:
        lines.append('tls = { cert_file = "../server.pem", key_file = "../server.key" }')
    if deployment.redis:
        lines += ["[store]", 'redis_url_env = "REDIS_URL"']
    lines.append(COMMON)
    for vendor in VENDORS:
        for simulator, origin in origins.items():
            lines += upstream(vendor, simulator, origin)
        lines += routes(vendor)
    return "\n".join(lines)


def upstream(vendor: Vendor, simulator: str, origin: str) -> list[str]:
    lines = [f"[upstreams.{vendor.name}-{simulator}]", vendor.settings]
    lines.append(f'base_url = "{origin}{vendor.path}"')
    if simulator == "cut":
        # An open breaker would refuse these calls before they could be cut.
        lines.append("breaker = { failures = 10000, min_calls = 10000 }")
    return lines


def routes(vendor: Vendor) -> list[str]:
    lines = []
    for model, simulator in zip(vendor.models, HEALTHY, strict=True):
        target = f'{{ upstream = "{vendor.name}-{simulator}" }}'
        lines += [f'[routes."{model}"]', f"targets = [{target}]"]
    for alias, simulators in ALIASES.items():
        targets = ", ".join(
            f'{{ upstream = "{vendor.name}-{simulator}", model = "{vendor.models[0]}" }}'
            for simulator in simulators
        )
        lines += [f"[routes.{vendor.name}-{alias}]", f"targets = [{targets}]"]
    return lines
