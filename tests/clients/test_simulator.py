"""The official SDKs accept the simulator as a provider, directly and through the gateway."""

from harness.answer import Answer, ToolCall
from harness.conversation import Tool
from harness.gateway import Spend, Upstream

TEXT = 'Grüße, 世界! A "quoted" word.'
SEARCH = Tool("search", {"type": "object", "properties": {"query": {"type": "string"}}})
CALL = ToolCall(SEARCH.name, {"query": "ferries to Åland"})


def assert_tool_loop_works(simulator, conversation):
    simulator.script(
        behaviour="tool-once", text=TEXT, tool=CALL.name, arguments=CALL.arguments, parallel=2
    )
    assert conversation.say("Find a ferry") == Answer(calls=(CALL, CALL))
    assert conversation.report("at noon", "at midnight") == Answer(TEXT)


def test_a_tool_loop_straight_to_the_simulator(client, simulator):
    assert_tool_loop_works(simulator, client.converse(simulator.url, "dummy", tools=[SEARCH]))


def test_the_gateway_charges_what_the_simulator_counted(client, simulator, start_gateway, envelope):
    gateway = start_gateway(Upstream(simulator.url))

    assert_tool_loop_works(simulator, client.converse(gateway.url, envelope, tools=[SEARCH]))

    usage = simulator.usage()
    assert min(usage.input, usage.output) > 0
    assert gateway.spend(envelope) == Spend(2, usage)
