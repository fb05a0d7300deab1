"""A continuation outlives its process, and its release."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def payments(step, *arguments):
    command = [sys.executable, HERE / "payments.py", step, "ledger", *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def ledger():
    return [json.loads(line) for line in Path("ledger").read_text().splitlines()]


def approve_first_and_deny_second(continuation, pending):
    answer = payments("resume", continuation, *(call["id"] for call in pending))
    assert answer == [["paid", "the call to pay was denied"], "answered\n"]


def test_a_second_process_approves_one_call_and_denies_the_other():
    pending = payments("pause", "continuation")
    (read,) = ledger()
    approve_first_and_deny_second("continuation", pending)
    assert ledger() == [read, pending[0]]


@pytest.mark.parametrize(("name", "secret"), [("format-1", ""), ("format-1-signed", "the secret of the fixture")])
def test_a_stored_continuation_resumes_with_the_arguments_that_were_shown(monkeypatch, name, secret):
    monkeypatch.setenv("CODEMODE_CONTINUATION_SECRET", secret)
    pending = json.loads((HERE / f"{name}.json").read_text())
    approve_first_and_deny_second(HERE / f"{name}.continuation", pending)
    assert ledger() == pending[:1]
