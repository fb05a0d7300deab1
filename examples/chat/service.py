"""A chat service's back end. Any number of its processes can share one store, and any of them may be killed.

    pip install ".[store,data]" starlette uvicorn
    export CODEMODE_STORE_URL=sqlite:///codemode.db
    uvicorn --app-dir examples/chat service:app --workers 3

    curl -N -H 'Authorization: Bearer ada' localhost:8000/chats/1/steps -d '{"code": "rows = tools.orders()"}'
    curl -N -H 'Authorization: Bearer ada' localhost:8000/chats/1/steps -d '{"code": "tools.refund(**rows[0])"}'
    curl -N -H 'Authorization: Bearer ada' localhost:8000/chats/1/approvals -d '{"approve": ["THE_PENDING_ID"]}'

A step's `code` is what your model wrote, and the answer's `text` is what it reads next. docs/web.md explains the parts.
"""

import asyncio
import json
import logging
import sqlite3
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from codemode import (
    Codemode,
    CodemodeError,
    ComponentRegistry,
    ContinuationError,
    InputError,
    Limits,
    current_call,
    current_context,
    tool,
)

log = logging.getLogger("uvicorn.error")
LIMITS = Limits(max_timeout=60, max_tool_calls=200, max_concurrent_runs=4)


@dataclass(frozen=True)
class User:
    name: str
    company: str


# These stand in for your own login and data.
USERS = {"ada": User("ada", "acme"), "bob": User("bob", "acme"), "eve": User("eve", "initech")}
ORDERS = {
    "acme": [{"order": 1, "cents": 1200}, {"order": 2, "cents": 90_000}],
    "initech": [{"order": 7, "cents": 300}],
}


@tool(read_only=True)
def orders() -> list[dict[str, int]]:
    """The company's orders."""
    return ORDERS[current_context().company]


@tool(requires_approval=True)
def refund(order: int, cents: int) -> str:
    """Pay money back for an order."""
    if not any(own["order"] == order and 0 < cents <= own["cents"] for own in orders()):
        raise PermissionError("the company has no such order, or none that large")
    with closing(sqlite3.connect("refunds.db")) as ledger, ledger:
        ledger.execute("CREATE TABLE IF NOT EXISTS refunds (call, company, 'order', cents)")
        entry = (current_call().id, current_context().company, order, cents)
        ledger.execute("INSERT INTO refunds VALUES (?, ?, ?, ?)", entry)
    return "refunded"


def audit(event):
    """One line for each step and approval, however it ends."""
    calls = [f"{call.name}: {call.status}" for call in event.result.tool_calls] if event.result else []
    outcome = event.result.status if event.result else repr(event.exception)
    log.info("audit %s", json.dumps({"tenant": event.tenant, "chat": event.session_id, "end": outcome, "calls": calls}))


@asynccontextmanager
async def lifespan(app):
    """One client for each process. At shutdown, the steps under way finish before it closes."""
    registry, under_way = ComponentRegistry(), set()
    registry.register(orders)
    registry.register(refund)
    async with Codemode.from_env(registry, on_run=audit) as client:
        yield {"client": client, "under_way": under_way}
        await asyncio.gather(*under_way, return_exceptions=True)


def open_chat(request):
    """One view for each request. The id holds the user's name, so no one reaches another's chat by its number."""
    if not (user := USERS.get(request.headers.get("authorization", "").removeprefix("Bearer "))):
        raise HTTPException(401)
    view = request.state.client.with_options(tenant=user.company, context=user, limits=LIMITS)
    return view, view.session(id=f"{user.name}/{request.path_params['chat']}")


class Step(BaseModel):
    code: str


class Decision(BaseModel):
    approve: list[str] = []
    deny: list[str] = []


async def run_step(request):
    _, session = open_chat(request)
    step = Step.model_validate_json(await request.body())
    return await streamed(request, lambda show: session.run_async(step.code, on_output=show))


async def decide(request):
    view, session = open_chat(request)
    decision = Decision.model_validate_json(await request.body())
    if not (paused := await session.paused_async()):
        raise ContinuationError("nothing in this chat waits for approval")
    options = decision.model_dump()
    return await streamed(request, lambda show: view.resume_async(paused.continuation, on_output=show, **options))


async def show_history(request):
    steps = await open_chat(request)[1].history_async()
    return JSONResponse([{"code": step.code, "status": step.status, "stdout": step.stdout} for step in steps])


async def delete_chat(request):
    await open_chat(request)[1].delete_async()
    return Response(status_code=204)


async def streamed(request, start):
    """Lines of JSON: the output as it is printed, then the result. A browser that leaves doesn't cut the step off."""
    lines = asyncio.Queue()

    async def show(stream, text):
        lines.put_nowait({stream: text})

    task = asyncio.create_task(start(show))
    request.state.under_way.add(task)
    task.add_done_callback(request.state.under_way.discard)
    task.add_done_callback(lambda task: lines.put_nowait(None))
    if (first := await lines.get()) is None:
        task.result()  # What fails before any output gets a status code of its own.

    async def body(line):
        while line:
            yield json.dumps(line) + "\n"
            line = await lines.get()
        yield json.dumps(ending(task), default=str) + "\n"

    return StreamingResponse(body(first), media_type="application/x-ndjson")


def ending(task):
    """The last line. The status code has been sent by now, so a failure of the store or the executor is told here."""
    try:
        result = task.result()
    except CodemodeError as error:
        log.warning("a step was cut off: %s", error)
        return {"error": "the step was cut off; the next one says which of its calls took effect"}
    pending, upcoming = (
        [{"id": call.id, "tool": call.name, "arguments": call.arguments} for call in calls]
        for calls in (result.pending, result.upcoming)
    )
    return {"status": result.status, "text": result.text, "pending": pending, "upcoming": upcoming}


def check_health(request):
    """Starlette gives a plain function a thread, so the check doesn't block the loop."""
    return Response(status_code=204 if request.state.client.health_check() else 503)


def refusal(status, *, explain=True):
    def handle(request, error):
        log.warning("%s: %s", request.url.path, error)
        return JSONResponse({"error": str(error) if explain else "try again later"}, status)

    return handle


app = Starlette(
    lifespan=lifespan,
    routes=[
        Route("/health", check_health),
        Route("/chats/{chat}", show_history),
        Route("/chats/{chat}", delete_chat, methods=["DELETE"]),
        Route("/chats/{chat}/steps", run_step, methods=["POST"]),
        Route("/chats/{chat}/approvals", decide, methods=["POST"]),
    ],
    exception_handlers={
        ValidationError: refusal(400),
        InputError: refusal(400),
        ContinuationError: refusal(409),
        CodemodeError: refusal(503, explain=False),  # The store or the executor, which a user needn't hear of.
    },
)
