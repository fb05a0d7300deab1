"""An MCP server over stdio with no SDK: it starts at once, and can misbehave on request.

Each start, call and cancellation is noted in the file that $LEDGER names. `--pages JSON` gives the answers to
tools/list by cursor, and `--only-2026` refuses every revision but 2026-07-28.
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


def send(around=b"%s", **message):
    if "--only-2026" in sys.argv and "result" in message:
        message["result"] = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} | message["result"]
    with writing:
        sys.stdout.buffer.write(around.replace(b"%s", json.dumps({"jsonrpc": "2.0", **message}).encode()) + b"\n")
        sys.stdout.buffer.flush()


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
    if "--pages" in sys.argv:
        return json.loads(sys.argv[sys.argv.index("--pages") + 1]).get("first" if cursor is None else cursor)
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
    capabilities = {} if "--no-tools" in sys.argv else {"tools": {"listChanged": True}}
    arguments = params.get("arguments") or {}
    if method == "initialize" and "--only-2026" in sys.argv:
        versions = {"supported": ["2026-07-28"], "requested": params["protocolVersion"]}
        send(id=request["id"], error={"code": -32022, "message": "Unsupported protocol version", "data": versions})
    elif method == "initialize":
        about = {"capabilities": capabilities, "serverInfo": {"name": "plain", "version": "1"}}
        send(id=request["id"], result=about | {"protocolVersion": params["protocolVersion"]})
    elif method == "server/discover" and "--only-2026" in sys.argv:
        send(id=request["id"], result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
    elif method == "tools/list" and capabilities and (page := list_tools(params.get("cursor"))):
        send(id=request["id"], result=page)
    elif method == "tools/call" and params["name"] != "refuse":
        result = call(params["name"], arguments)
        if "requestState" in params:
            result = structured({"asked again with": params["requestState"]})
        around = arguments.get("around", "%s").replace("ID", str(request["id"])).encode("latin-1")
        send(around, id=request["id"], result=result)
    else:
        send(id=request["id"], error={"code": -32602, "message": "not today"})


if __name__ == "__main__":
    note("started")
    for line in sys.stdin:
        if "id" in (request := json.loads(line)) and "--mute" not in sys.argv:
            threading.Thread(target=answer, args=(request,), daemon=True).start()
        elif request.get("method") == "notifications/cancelled":
            note("cancelled")
