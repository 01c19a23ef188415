"""A LangGraph agent that knows nothing of the gateway."""

from pathlib import Path

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def save_note(text: str) -> str:
    """Adds a line to the notes."""
    with Path("notes").open("a") as notes:
        print(text, file=notes)
    return "saved"


def read_file(name: str) -> str:
    """Reads a file."""
    return f"{name} is empty"


def think(state: MessagesState) -> dict[str, list[BaseMessage]]:
    return {"messages": [model.invoke(state["messages"])]}


model = ChatOpenAI(model="gpt-4.1").bind_tools([save_note, read_file])
graph = StateGraph(MessagesState)
graph.add_node("think", think)
graph.add_node("tools", ToolNode([save_note, read_file]))
graph.add_edge(START, "think")
graph.add_conditional_edges("think", tools_condition)
graph.add_edge("tools", "think")
print(graph.compile().invoke(MessagesState(messages=[HumanMessage("Keep notes.")])))
