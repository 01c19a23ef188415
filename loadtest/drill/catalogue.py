"""Which drills there are."""

from dataclasses import dataclass, field

from drill.agents import Agent
from drill.faults import Fault, Flapping, Hang, Healthy, Outage, RandomErrors, Reasoning, Restart
from drill.task import Task

WIDE = 20


@dataclass(frozen=True)
class Scenario:
    name: str
    title: str
    fault: Fault
    # About how many seconds a run takes. The longest drills are started first.
    seconds: float
    task: Task = field(default_factory=Task)


@dataclass(frozen=True)
class Drill:
    scenario: Scenario
    agent: Agent

    @property
    def name(self) -> str:
        return f"{self.scenario.name}/{self.agent.name}"


def drills(wide_claude_code: bool) -> list[Drill]:
    agents = [*SDK_AGENTS, Agent("claude-code", streamed=True, width=1)]
    if wide_claude_code:
        agents.append(Agent("claude-code", streamed=True, width=WIDE))
    return [Drill(scenario, agent) for scenario in SCENARIOS for agent in agents]


SDK_AGENTS = [
    Agent(client, streamed, width)
    for client in ("openai", "anthropic")
    for streamed in (False, True)
    for width in (1, WIDE)
]

HEALTHY = Scenario("healthy", "No fault", Healthy(), 0)

SCENARIOS = [
    HEALTHY,
    *(
        Scenario(f"{status}-{span}s", f"{status} for {span} s", Outage(status, span), span)
        for status in (429, 503)
        for span in (1, 8, 45)
    ),
    Scenario("hang-before", "Hangs for 30 s before the headers", Hang(30, headers_first=False), 30),
    Scenario("hang-after", "Hangs for 30 s after the headers", Hang(30, headers_first=True), 30),
    # With a fallback, the agents are still calling when the breaker probes the hung provider.
    Scenario(
        "hang-long",
        "Hangs for 70 s, in a run of a minute",
        Hang(70, headers_first=False),
        125,
        Task(tool_calls=9, tool_seconds=6),
    ),
    Scenario(
        "think-before", "Thinks for 62 s before the headers", Reasoning(62, headers_first=False), 62
    ),
    Scenario(
        "think-after", "Thinks for 62 s after the headers", Reasoning(62, headers_first=True), 62
    ),
    # With this seed, a tenth of the first attempts fail, and a lone agent meets one of them.
    Scenario("random", "10% of calls fail", RandomErrors(0.1, seed=45), 5, Task(tool_calls=5)),
    Scenario(
        "flapping",
        "Down for 1 s in every 3 s",
        Flapping(down=1, up=2),
        15,
        Task(tool_calls=6, tool_seconds=1),
    ),
    Scenario("restart", "Refuses connections for 5 s", Restart(5), 5),
]

QUICK = [
    "healthy/openai-x1",
    "429-1s/openai-x20",
    "429-8s/anthropic-x20",
    "503-1s/anthropic-stream-x20",
    "503-8s/openai-stream-x20",
    "503-8s/claude-code-x1",
    "hang-before/openai-x20",
    "hang-after/anthropic-stream-x1",
    "think-before/openai-stream-x1",
    "think-after/anthropic-stream-x20",
    "random/openai-stream-x1",
    "flapping/anthropic-x1",
    "restart/anthropic-x1",
]
