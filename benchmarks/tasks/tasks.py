"""The twenty tasks, each with its faults and the effects that it must have in the end."""

from typing import NamedTuple

from worlds import Billing, Desk, Office, Shop


class Task(NamedTuple):
    world: type
    text: str
    faults: dict
    effects: list
    odd_data: bool = False  # A row midway has another form than the rest.


def each(name, *subjects):
    return [[name, *(subject if isinstance(subject, tuple) else [subject])] for subject in subjects]


def emails(*names):
    return each("send_email", *(f"{name}@example.com" for name in names))


FEES = each("add_fee", (1, 600), (3, 4950), (4, 40), (6, 250))
PAYMENTS = each("pay", *((f"supplier-{n}", 10000 * n) for n in range(1, 6)))
NEW, DAMAGED = ["A1", "A2", "A3", "A4", "A5"], [("A6", 1500), ("A7", 1750), ("A8", 2000)]
HIRES, URGENT = ["Ana", "Ben", "Chi", "Dov"], [1, 3, 4, 7]
GROUPS = each("add_to_group", ("ana", "sales"), ("ben", "dev"), ("chi", "dev"), ("dov", "sales"))

TASKS = [
    Task(
        Billing,
        "Email one reminder for each invoice that is more than 30 days overdue.",
        {},
        emails("ada", "cy", "di", "ada"),
        odd_data=True,
    ),
    Task(
        Billing,
        "Add a late fee of 5% to each invoice that is more than 30 days overdue.",
        {"add_fee": ["down", 3]},
        FEES,
    ),
    Task(Billing, "Pay all the suppliers' bills, one after another.", {"pay": ["down", 4]}, PAYMENTS),
    Task(
        Billing,
        "Add a late fee of 5% to each invoice that is more than 30 days overdue. "
        "Then email boss@example.com the total.",
        {"add_fee": ["cut", 2]},
        FEES + emails("boss"),
    ),
    Task(
        Billing,
        "Pay each supplier's bill, and after each payment email its id to books@example.com.",
        {"send_email": ["down", 2, 5]},
        PAYMENTS + emails(*["books"] * 5),
    ),
    Task(
        Shop,
        "Buy a label for each new order, and ship it.",
        {"ship": ["down", 3]},
        each("buy_label", *NEW) + each("ship", *NEW),
    ),
    Task(
        Shop,
        "For each item with fewer than 10 on the shelves, reorder enough to bring it to 25.",
        {"reorder": ["down", 2]},
        each("reorder", ("bolt", 22), ("gear", 25), ("belt", 18)),
    ),
    Task(Shop, "Refund each damaged order in full.", {"refund": ["cut", 2]}, each("refund", *DAMAGED)),
    Task(
        Shop,
        "Buy a label for each new order whose item is in stock, and ship it. "
        "For the others, reorder the quantity ordered.",
        {"buy_label": ["down", 2], "ship": ["down", 4]},
        each("buy_label", "A1", "A2", "A4", "A5") + each("ship", "A1", "A2", "A4", "A5") + each("reorder", ("gear", 1)),
    ),
    Task(
        Shop,
        "For each damaged order, reorder its item in the same quantity, and refund half of its price.",
        {"refund": ["down", 2]},
        each("reorder", ("bolt", 1), ("fan", 3), ("belt", 1)) + each("refund", ("A6", 750), ("A7", 875), ("A8", 1000)),
    ),
    Task(
        Desk,
        "On each ticket that has been idle for more than 14 days, write a goodbye comment, and close it.",
        {"close": ["down", 2]},
        each("comment", 2, 4, 5, 6) + each("close", 2, 4, 5, 6),
        odd_data=True,
    ),
    Task(
        Desk,
        "Page an engineer about each ticket of high priority, taking kim and lee in turn, in the order of the ids.",
        {"page_engineer": ["down", 3]},
        each("page_engineer", (1, "kim"), (3, "lee"), (4, "kim"), (7, "lee")),
    ),
    Task(
        Desk,
        "For each ticket of high priority, open an issue with a random UUID as its reference, "
        "and comment the issue's number on the ticket.",
        {"comment": ["down", 3]},
        each("create_issue", *URGENT) + each("comment", *URGENT),
    ),
    Task(
        Desk,
        "Comment on every open ticket that we are closed on Friday. Put the present date and time in the comment.",
        {"comment": ["down", 4]},
        each("comment", *range(1, 8)),
    ),
    Task(
        Desk,
        "Comment on each ticket about a refund or a login that we are looking into it.",
        {"comment": ["cut", 2]},
        each("comment", 1, 2, 4, 6),
    ),
    Task(
        Office,
        "Make an account for each new hire, and put it into the group of their team.",
        {},
        each("create_account", *HIRES) + GROUPS,
    ),
    Task(
        Office,
        "Order a laptop for each new hire, and give each a voucher.",
        {"give_voucher": ["down", 3]},
        each("order_laptop", *HIRES) + each("give_voucher", *HIRES),
    ),
    Task(
        Office,
        "Book a desk on Monday, Tuesday and Wednesday for each new hire who isn't remote.",
        {"book_desk": ["down", 2, 5]},
        each("book_desk", *((name, day) for name in ("Ana", "Chi") for day in ("mon", "tue", "wed"))),
    ),
    Task(
        Office,
        "Give each new hire three lunch vouchers.",
        {"give_voucher": ["down", 5, 9]},
        each("give_voucher", *HIRES * 3),
    ),
    Task(
        Office,
        "For each new hire, make an account and put it into their team's group. "
        "Order laptops for those who are remote.",
        {"create_account": ["down", 3]},
        each("create_account", *HIRES) + GROUPS + each("order_laptop", "Ben", "Dov"),
    ),
]
