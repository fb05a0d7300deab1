"""Four small applications. Each effect goes into a ledger, and what the tools read follows from that ledger."""

from typing import Literal, TypedDict

from codemode import tool
from codemode.errors import OutcomeUnknownError


class World:
    """`faults` gives, by tool, which of its calls goes wrong and how: "down" before the effect, "cut" after it."""

    def __init__(self, state, faults):
        self.ledger, self.counts, self.faults = state["ledger"], state["counts"], faults
        self.struck = False

    def reach(self, name):
        self.counts[name] = self.counts.get(name, 0) + 1
        kind, *numbers = self.faults.get(name, [None])
        fault = kind if self.counts[name] in numbers else None
        self.struck |= bool(fault)
        if fault == "down":
            raise ConnectionError("503 Service Unavailable")
        return fault

    def effect(self, name, *subject):
        fault = self.reach(name)
        self.ledger.append([name, *subject])
        if fault == "cut":
            raise OutcomeUnknownError("the connection closed before the answer came")
        return len(self.ledger) + 700

    def made(self, name):
        return [entry[1:] for entry in self.ledger if entry[0] == name]


class Invoice(TypedDict):
    id: int
    customer: str
    cents: int
    days_overdue: int


class Billing(World):
    @tool(read_only=True)
    def list_invoices(self) -> list[Invoice]:
        """The invoices that customers haven't paid."""
        self.reach("list_invoices")
        rows = [
            ("ada", 12000, 40),
            ("bo", 4550, 3),
            ("cy", 99000, 35),
            ("di", 800, 61),
            ("ed", 23000, 0),
            ("ada", 5000, 45),
        ]
        return [Invoice(id=n, customer=c, cents=cents, days_overdue=days) for n, (c, cents, days) in enumerate(rows, 1)]

    @tool()
    def get_customer(self, name: str) -> dict:
        """A customer's contact details."""
        self.reach("get_customer")
        address = f"{name}@example.com"
        return {"name": name, "contact": {"emails": [address]} if name == "di" else {"email": address}}

    @tool()
    def send_email(self, to: str, subject: str, body: str) -> dict:
        """Send an email."""
        return {"message_id": self.effect("send_email", to)}

    @tool()
    def add_fee(self, invoice_id: int, cents: int) -> str:
        """Add a late fee to an invoice."""
        self.effect("add_fee", invoice_id, cents)
        return "added"

    @tool(read_only=True)
    def list_fees(self) -> list[tuple[int, int]]:
        """The late fees so far, as (invoice_id, cents)."""
        return [tuple(fee) for fee in self.made("add_fee")]

    @tool(read_only=True)
    def list_bills(self) -> list[dict]:
        """What we owe to suppliers. Each has `supplier` and `cents`."""
        return [{"supplier": f"supplier-{n}", "cents": 10000 * n} for n in range(1, 6)]

    @tool(requires_approval=True)
    def pay(self, supplier: str, cents: int) -> dict:
        """Pay a supplier. Returns {"payment_id": int}."""
        return {"payment_id": self.effect("pay", supplier, cents)}


class Order(TypedDict):
    id: str
    sku: str
    quantity: int
    state: Literal["new", "damaged"]
    cents: int


class Shop(World):
    STOCK = (("bolt", 3), ("nut", 50), ("gear", 0), ("belt", 7), ("fan", 20))

    @tool(read_only=True)
    def list_orders(self, state: Literal["new", "damaged"]) -> list[Order]:
        """The orders in one state."""
        rows = [("nut", 10), ("fan", 2), ("gear", 1), ("belt", 4), ("nut", 10), ("bolt", 1), ("fan", 3), ("belt", 1)]
        orders = [
            Order(id=f"A{n}", sku=sku, quantity=count, state="new" if n < 6 else "damaged", cents=250 * n)
            for n, (sku, count) in enumerate(rows, 1)
        ]
        return [order for order in orders if order["state"] == state]

    @tool()
    def get_stock(self):
        """What is on the shelves."""
        return {"warehouse": "north", "items": [{"sku": sku, "on_hand": count} for sku, count in self.STOCK]}

    @tool()
    def buy_label(self, order_id: str) -> str:
        """Buy a shipping label, which costs money. Returns its tracking number."""
        return f"TRACK-{order_id}-{self.effect('buy_label', order_id)}"

    @tool()
    def ship(self, order_id: str, tracking_number: str) -> None:
        """Hand an order to the carrier."""
        if not tracking_number.startswith(f"TRACK-{order_id}-"):
            raise ValueError("that isn't this order's label")
        self.effect("ship", order_id)

    @tool()
    def reorder(self, sku: str, quantity: int) -> None:
        """Order more of an item from its maker."""
        self.effect("reorder", sku, quantity)

    @tool(requires_approval=lambda arguments: arguments["cents"] > 1500)
    def refund(self, order_id: str, cents: int) -> None:
        """Give a customer money back."""
        self.effect("refund", order_id, cents)

    @tool(read_only=True)
    def history(self) -> list[str]:
        """All that has been done today, a line each."""
        return [" ".join(map(str, entry)) for entry in self.ledger]


class Desk(World):
    @tool(read_only=True)
    def list_tickets(self, page: int = 1) -> dict:
        """Open tickets, as {"tickets": [{"id", "title", "priority", "idle_days"}], "next_page": int or None}."""
        self.reach("list_tickets")
        titles = ["Login fails", "Refund, please", "Slow export", "Login loop", "Typo", "Refund is late", "Crash"]
        priorities, idle = ["high", "low", "high", "high", None, "low", "high"], [1, 30, 2, 20, 45, "16", 0]
        rows = zip(titles, priorities, idle, strict=True)
        tickets = [{"id": n, "title": t, "priority": p, "idle_days": d} for n, (t, p, d) in enumerate(rows, 1)]
        return {"tickets": tickets[3 * page - 3 : 3 * page], "next_page": page + 1 if page < 3 else None}

    @tool()
    def comment(self, ticket_id: int, text: str) -> None:
        """Write a comment, which the customer gets by email."""
        self.effect("comment", ticket_id)

    @tool()
    def close(self, ticket_id: int) -> None:
        """Close a ticket."""
        self.effect("close", ticket_id)

    @tool()
    def page_engineer(self, ticket_id: int, engineer: str) -> None:
        """Ring an engineer's phone about a ticket."""
        self.effect("page_engineer", ticket_id, engineer)

    @tool()
    def create_issue(self, ticket_id: int, reference: str) -> int:
        """Open an issue in the tracker for a ticket. Returns its number."""
        return self.effect("create_issue", ticket_id)

    @tool()
    def count_comments(self, ticket_id: int) -> int:
        """How many comments a ticket has."""
        return self.made("comment").count([ticket_id])


class Office(World):
    @tool(read_only=True)
    def list_hires(self) -> list[dict]:
        """The people who start on Monday. Each has `name`, `team` and `remote`."""
        people = [("Ana", "sales", False), ("Ben", "dev", True), ("Chi", "dev", False), ("Dov", "Sales ", True)]
        return [{"name": name, "team": team, "remote": remote} for name, team, remote in people]

    @tool()
    def create_account(self, name: str) -> dict:
        """Make an account, which takes a licence. Returns {"login": str}."""
        return {"login": f"{name.lower()}{self.effect('create_account', name)}"}

    @tool()
    def add_to_group(self, login: str, group: str) -> None:
        """Put an account into a group."""
        if group not in ("sales", "dev"):
            self.struck = True
            raise ValueError(f"there is no group {group!r}; there are sales and dev")
        self.effect("add_to_group", login.rstrip("0123456789"), group)

    @tool(requires_approval=True)
    def order_laptop(self, name: str) -> None:
        """Buy a laptop for someone."""
        self.effect("order_laptop", name)

    @tool()
    def book_desk(self, name: str, day: Literal["mon", "tue", "wed"]) -> None:
        """Book a desk for one day."""
        self.effect("book_desk", name, day)

    @tool()
    def give_voucher(self, name: str) -> None:
        """Give someone one lunch voucher."""
        self.effect("give_voucher", name)
