"""An application that pauses a run in one process and resumes it in another.

    python payments.py pause LEDGER CONTINUATION    prints the pending calls
    python payments.py resume LEDGER CONTINUATION APPROVE DENY

The stored continuations of this folder were written by `pause`. Never write them again.
"""

import json
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

from codemode import Codemode, current_call, tool

SCRIPT = """
import asyncio, datetime, os, random, secrets, time, uuid
from concurrent.futures import ThreadPoolExecutor
invoices = tools['invoices'].run(due=due, tags={'open', 'checked'})
reference = f"{uuid.uuid4()} {random.random()} {time.time()} {open('memo').read()} {os.environ['DESK']}"
async def in_a_task(): return uuid.uuid4().hex[:6], datetime.datetime.now().microsecond
reference += f" {ThreadPoolExecutor().submit(secrets.token_hex, 3).result()} {await asyncio.create_task(in_a_task())}"
print('asking')
outcomes = await asyncio.gather(
    *[tools['pay'].run(to=to, amount=amount, reference=reference) for to, amount in invoices], return_exceptions=True
)
print('answered')
[str(outcome) for outcome in outcomes]
"""
step, ledger, stored, *ids = sys.argv[1:]


def record(name, **arguments):
    with open(ledger, "a") as file:
        print(json.dumps({"id": current_call().id, "name": name, "arguments": arguments}, default=str), file=file)


@tool
def invoices(due: date, tags: set[str]):
    record("invoices")
    return [("north", Decimal("12.50")), ("south", Decimal("99.00"))]


@tool(requires_approval=True)
def pay(to: str, amount: Decimal, reference: str):
    record("pay", to=to, amount=amount, reference=reference)
    return "paid"


with Codemode() as client:
    client.registry.register(invoices)
    client.registry.register(pay)
    if step == "pause":
        result = client.run(
            SCRIPT,
            inputs={"due": date(2030, 5, 1)},
            files={"memo": "May"},
            env={"DESK": "4"},
            tool_filter=["invoices", "pay"],
        )
        Path(stored).write_bytes(result.continuation)
        pending = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in result.pending]
        print(json.dumps(pending, default=str, indent=2))
    else:
        result = client.resume(Path(stored).read_bytes(), approve=ids[:1], deny=ids[1:])
        print(json.dumps([result.value or result.text, result.stdout]))
