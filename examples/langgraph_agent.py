"""A LangGraph agent whose script stops at a refund until you approve it.

Needs the langchain extra, langchain-openai and OPENAI_API_KEY. OPENAI_BASE_URL points it at another server.
"""

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from codemode import Codemode, ComponentRegistry, tool

registry = ComponentRegistry()


@registry.register
def late_orders() -> list[str]:
    """The ids of the orders that arrived late."""
    print("looked up the late orders")
    return ["A1", "A7"]


@registry.register
@tool(requires_approval=True)
def refund(order_id: str) -> str:
    """Refund an order."""
    print(f"refunded {order_id}")
    return "refunded"


def decide(question):
    decision = {"approve": [], "deny": []}
    for call in question["pending"]:
        approved = input(f"{call['name']} {call['arguments']}? [y/N] ") == "y"
        decision["approve" if approved else "deny"].append(call["id"])
    return decision


with Codemode(registry) as codemode:
    agent = create_agent("openai:gpt-4o", [codemode.as_langchain_tool()], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    state = agent.invoke({"messages": [("user", "Refund every late order.")]}, thread)
    while pauses := state.get("__interrupt__"):
        state = agent.invoke(Command(resume={pause.id: decide(pause.value) for pause in pauses}), thread)
    print(state["messages"][-1].content)
