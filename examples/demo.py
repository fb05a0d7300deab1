"""One script does the work of many model turns: it finds its tools, reads a database and fans out."""

import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from codemode import Codemode, ComponentRegistry

# What a model might write for "Which of our open orders are late, and what are they worth?"
SCRIPT = """\
from collections import Counter

best = tools['__search__'].run(query="open orders", limit=1)['matches'][0]['name']
print("using", best)
orders = tools[best].run(status="open")
parcels = tools['track_parcel'].map([{"order_id": order["id"]} for order in orders])

late = [order for order, parcel in zip(orders, parcels) if parcel["days_late"] > 0]
result = {
    "open": len(orders),
    "late": len(late),
    "late_value": sum(order["total"] for order in late),
    "worst_region": Counter(order["region"] for order in late).most_common(1)[0][0],
}
"""
CARRIER_SECONDS = 0.1


def make_shop(path: Path) -> None:
    regions, statuses = ["north", "south", "east"], ["open", "shipped", "shipped", "shipped"]
    orders = [(n, regions[n % 3], statuses[n % 4], 20 + n * 37 % 180) for n in range(1, 201)]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table orders (id integer primary key, region text, status text, total integer)")
        database.executemany("insert into orders values (?, ?, ?, ?)", orders)


def shop_tools(path: Path) -> ComponentRegistry:
    registry = ComponentRegistry()

    @registry.register
    def list_orders(status: str) -> list[dict]:
        """List the orders that are open or shipped."""
        with closing(sqlite3.connect(path)) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute("select * from orders where status = ?", [status])]

    @registry.register
    def track_parcel(order_id: int) -> dict:
        """Ask the carrier, which is slow, how late a parcel is."""
        time.sleep(CARRIER_SECONDS)
        return {"days_late": max(0, order_id % 7 - 4)}

    return registry


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        make_shop(path := Path(directory, "shop.db"))
        with Codemode.from_env(registry=shop_tools(path)) as client:
            client.health_check()  # Starts the executor, so that the time below is the run's alone.
            result = client.run(SCRIPT)

    print(f"== The script\n\n{SCRIPT}\n== Its calls to the host\n")
    for name, count in Counter(call.name for call in result.tool_calls).items():
        first = next(call for call in result.tool_calls if call.name == name)
        print(f"{count:3} x {name:13} {first.duration_ms:4.0f} ms  {first.arguments}{' ...' * (count > 1)}")
    print(f"\n== The answer, after {result.duration_ms:.0f} ms\n\n{result.text}")
    raise SystemExit(result.exit_code)


if __name__ == "__main__":
    main()
