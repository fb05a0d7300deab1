"""An MCP server over stdio with no SDK: it starts at once, and can misbehave on request.

Each start and each call is noted in the file that $LEDGER names.
"""

import json
import os
import sys
import threading
import time

NAMES = ["echo", "reply", "pid", "surroundings", "sleep", "crash", "grow", "refuse"]
PAGE = 3
writing = threading.Lock()


def note(line):
    if "LEDGER" in os.environ:
        with open(os.environ["LEDGER"], "a") as ledger:
            print(line, file=ledger)


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def structured(value):
    return {"content": [], "structuredContent": value}


def call(name, arguments):
    note(name)
    if name == "reply":
        return arguments["result"]
    if name == "pid":
        return structured({"pid": os.getpid()})
    if name == "surroundings":
        return structured({"env": dict(os.environ), "cwd": os.getcwd(), "args": sys.argv[1:]})
    if name == "crash":
        os._exit(1)
    if name == "sleep":
        time.sleep(arguments["seconds"])
    if name == "grow":
        NAMES[NAMES.index("grow")] = "grown"
        send(method="notifications/tools/list_changed")
    return structured(arguments)


def list_tools(cursor):
    start = int(cursor or 0)
    schema = {"type": "object", "properties": {"seconds": {"type": "number"}}}
    page = {
        "tools": [{"name": n, "description": f"The {n} tool.", "inputSchema": schema} for n in NAMES[start:][:PAGE]]
    }
    if "--circle" in sys.argv:
        return page | {"nextCursor": "0"}
    return page | ({"nextCursor": str(start + PAGE)} if NAMES[start + PAGE :] else {})


def answer(request):
    method, params = request["method"], request.get("params") or {}
    if method == "initialize":
        about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "plain", "version": "1"}}
        send(id=request["id"], result=about | {"protocolVersion": params["protocolVersion"]})
    elif method == "tools/list":
        send(id=request["id"], result=list_tools(params.get("cursor")))
    elif method == "tools/call" and params["name"] != "refuse":
        send(id=request["id"], result=call(params["name"], params.get("arguments") or {}))
    else:
        send(id=request["id"], error={"code": -32602, "message": "not today"})


if __name__ == "__main__":
    note("started")
    for line in sys.stdin:
        if "id" in (request := json.loads(line)) and "--mute" not in sys.argv:
            threading.Thread(target=answer, args=(request,), daemon=True).start()
