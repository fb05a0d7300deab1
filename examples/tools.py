"""Tools with schemas, a filter, a per-request context and middleware. It needs no model and no key."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from codemode import Codemode, ComponentRegistry, current_context

registry = ComponentRegistry()
ORDERS = {"ada": {"A1": 40, "A2": 25}, "bob": {"B1": 99}}


class Order(BaseModel):
    id: str
    euros: int


@registry.register
def orders(at_least: Annotated[int, Field(ge=0, description="In euros.")] = 0) -> list[Order]:
    """The orders of the user who is signed in."""
    own = ORDERS[current_context()["user"]]  # From the application. No script can choose another user.
    return [Order(id=id, euros=euros) for id, euros in own.items() if euros >= at_least]


@registry.register
def refund(order_id: str, reason: Literal["damaged", "late"]) -> None:
    """Refund an order."""
    del ORDERS[current_context()["user"]][order_id]


def audit(call, proceed):
    print(f"audit: {current_context()['user']} calls {call.name} with {call.arguments}")
    return proceed()


with Codemode(registry, middleware=[audit]) as codemode:
    print(codemode.describe_tools())
    for script in (
        "sum(order['euros'] for order in tools.orders())",
        "tools.orders(at_least=-1)",
        "tools.refund('A1', reason='late')",
    ):
        result = codemode.run(script, tool_filter=["orders"], context={"user": "ada"})
        print(f"{script}\n  -> {result.error or result.value}")
