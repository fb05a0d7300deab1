"""What docs/web.md says of examples/chat. tests/e2e runs that service as several processes, and kills them."""

import importlib.util
import json
import sqlite3
from contextlib import closing

import pytest
from starlette.testclient import TestClient
from support.docs import ROOT, blocks

from codemode import Session, StoreError

SERVICE = ROOT / "examples/chat/service.py"


@pytest.fixture
def browser(monkeypatch):
    monkeypatch.setenv("CODEMODE_STORE_URL", "sqlite:///codemode.db")
    spec = importlib.util.spec_from_file_location("service", SERVICE)
    spec.loader.exec_module(service := importlib.util.module_from_spec(spec))
    with TestClient(service.app, headers={"Authorization": "Bearer ada"}) as browser:
        yield browser


def post(browser, path, **body):
    return [json.loads(line) for line in browser.post(f"/chats/1/{path}", json=body).text.splitlines()]


def test_the_excerpts_are_the_services_own_text():
    excerpts = blocks("web.md", "py")
    assert excerpts and [excerpt for excerpt in excerpts if excerpt not in SERVICE.read_text()] == []


def test_a_reply_is_as_the_page_shows_it(browser):
    (shown,) = blocks("web.md", "json")
    *pieces, last = post(browser, "steps", code="print('checking')")
    assert [{"stdout": "".join(piece["stdout"] for piece in pieces)}, last] == [*map(json.loads, shown.splitlines())]
    assert browser.get("/health").status_code == 204


def test_one_decision_covers_a_loop_and_the_tool_still_checks_the_order(browser):
    (paused,) = post(browser, "steps", code="for order in (1, 2, 7): tools.refund(order, 100)")
    calls = paused["pending"] + paused["upcoming"]
    assert [call["arguments"]["order"] for call in calls] == [1, 2, 7]
    (answer,) = post(browser, "approvals", approve=[call["id"] for call in calls])
    assert "the company has no such order" in answer["text"]
    with closing(sqlite3.connect("refunds.db")) as ledger:
        assert ledger.execute('SELECT "order" FROM refunds').fetchall() == [(1,), (2,)]


def test_a_failure_is_a_status_code_before_any_output_and_a_last_line_after_it(browser, monkeypatch):
    async def fail(session, code, on_output):
        if code:
            await on_output("stdout", code)
        raise StoreError("the store at db.internal is down")

    monkeypatch.setattr(Session, "run_async", fail)
    assert browser.post("/chats/1/steps", json={"code": ""}).status_code == 503
    printed, last = post(browser, "steps", code="so far")
    assert printed == {"stdout": "so far"} and "cut off" in last["error"] and "db.internal" not in last["error"]
    assert browser.post("/chats/1/steps", content="{").status_code == 400
