"""An application with a store.

    python shop.py FILE    fills a new SQLite store with each kind of record, and dies in the middle of a run

The stores of this folder were written by it. Never write them again: add one for each new version of the schema.
"""

import os
import sqlite3
import sys
from contextlib import closing

from codemode import ClientConfig, Codemode, ComponentRegistry

SECRET = "the secret of the fixture"
FIRST_STEP = """
import random, time, uuid
stock = tools.stock()
marks = [random.random(), str(uuid.uuid4()), time.time(), open('memo').read()[:3], given]
log = open('log', 'w'); log.write('one')
print(len(stock))
"""
ORDER = (
    "import uuid; reference = str(uuid.uuid4()); tools.note(reference); tools.ship(reference); tools.note(reference)"
)


def connect(path, made, ship):
    registry = ComponentRegistry()
    registry.register_tool("stock", lambda: made.append("stock") or list(range(5000)))
    registry.register_tool("note", lambda text: made.append(text) or text)
    registry.register_tool("pay", lambda text: made.append(text) or "paid", requires_approval=True)
    registry.register_tool("ship", ship, idempotent=True)
    config = ClientConfig(store_url=f"sqlite:///{path}", continuation_secret=SECRET)
    return Codemode.from_client_config(config, registry)


def fill(path):
    def die(reference):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:  # One file, with no turn to wait for.
            database.executescript("UPDATE codemode_lines SET expires = 0; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        os._exit(0)

    client = connect(path, [], die).with_options(tenant="acme")
    session = client.session(id="chat")
    session.run(FIRST_STEP, inputs={"given": {1, 2}}, files={"memo": "May" * 2000})
    session.run("stock.clear(); import os; os.abort()")
    session.run("marks.append(uuid.uuid4().hex); tools.note(repr(marks)); 1 / 0")
    session.fork("fork")
    session.run("log.write(' two'); receipt = tools.pay(repr(marks)); receipt")
    client.run("open('out', 'w').write('kept'); print(tools.note('once')); {'n': (1, b'x')}", id="ended")
    client.run(ORDER, id="cut off")


if __name__ == "__main__":
    fill(os.path.abspath(sys.argv[1]))
