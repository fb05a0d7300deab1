"""What a release offered keeps working."""

import json
import os
import re
import sys
import sysconfig
from collections import namedtuple
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from support.deployments import run
from support.server import Sidecar

from codemode import CodemodeError, ConfigError, Limits

HERE = Path(__file__).parent
PAYMENTS = HERE.parent / "stored" / "payments.py"
# Defaults that were changed on purpose, because the released one gave a wrong result. Each needs its reason.
CORRECTED = {}


def printed(python, *arguments, **variables):
    return json.loads(run([python, *arguments], env=os.environ | variables).stdout)


def breaks(old, new):
    """The promises that are gone or changed, and what callers of a released function or command must newly supply."""
    for key, value in old["promises"].items():
        if (today := new["promises"].get(key, "gone")) != value and key not in CORRECTED:
            yield f"{key}: {value} -> {today}"
    for key in set(new["required"]) - set(old["required"]):
        if re.split(r"\(| argument| -", key)[0] in old["promises"]:
            yield f"{key}: now required"


def test_names_signatures_flags_settings_and_protocol_fields_are_only_added(released):
    old, new = printed(released, HERE / "surface.py"), printed(sys.executable, HERE / "surface.py")
    samples = [
        "Codemode.run(timeout) default",
        "codemode docker logs -f",
        "$CODEMODE_MCP_TOKEN",
        "codemode.v1.Start.seed",
    ]
    assert old["promises"].keys() >= {*samples, "$CODEMODE_COMPOSE_REPLICAS", "codemode.yaml executor.warm_workers"}
    assert list(breaks(old, new)) == []


def test_the_comparison_allows_additions_and_nothing_else():
    old = {"promises": {"f": "function", "f(a) at position": 0, "g": "function"}, "required": []}
    added = {"promises": old["promises"] | {"h": "function"}, "required": ["h(a)"]}
    broken = {"promises": {"f": "function", "f(a) at position": 1}, "required": ["f(b)"]}
    assert list(breaks(old, added)) == []
    assert list(breaks(old, broken)) == ["f(a) at position: 0 -> 1", "g: function -> gone", "f(b): now required"]


@pytest.mark.parametrize("old_side", ["client", "executor"])
def test_a_client_and_an_executor_of_different_releases_work_together(released, old_side):
    client, executor = (released, sys.executable) if old_side == "client" else (sys.executable, released)
    with Sidecar(python=executor) as sidecar:
        variables = {f"CODEMODE_{name.upper()}": value for name, value in sidecar.client_settings.items()}
        report = printed(client, HERE / "application.py", **variables)
    row = {"to": "north", "amount": Decimal("12.50"), "due": date(2030, 5, 1), "tags": {"open"}, "scan": b"\xff"}
    assert report == {
        "calls": [f"[{row}, [0, 2, 4]]", "read\n", ["invoices", "double", "double", "double"]],
        "rows": """[(7, 'pen'), [(7, 'pen')], "(7, 'pen')"]""",
        "failures": [["error", 2], ["rejected", 1], "timeout"],
        "files": {"out.bin": 2**21},
        "session": [None, None, 9],
        "pause": ["awaiting_approval", [2, "paid"], "", True],
        "awaited": "[2, 4]",
        "healthy": True,
        "msgspec": True,
    }


def test_an_executor_too_old_to_apply_a_limit_refuses_the_run(released, connect):
    with Sidecar(python=released) as sidecar:
        client = connect(**sidecar.client_settings)
        assert client.with_options(tenant="acme", limits=Limits(max_tool_calls=1)).execute("6 * 7") == "42"
        for name in ("max_memory_bytes", "max_disk_bytes", "max_timeout", "max_concurrent_runs", "max_sessions"):
            with pytest.raises(ConfigError, match="can't serve this client"):
                client.with_options(limits=Limits(**{name: 64 << 20})).run("1")
        with pytest.raises(ConfigError, match="can't serve this client"):
            connect(**sidecar.client_settings, max_timeout=5).run("1")


def test_a_continuation_that_the_release_wrote_resumes(released):
    secret = {"CODEMODE_CONTINUATION_SECRET": "shared by both releases"}
    pending = printed(released, PAYMENTS, "pause", "ledger", "paused", **secret)
    answer = printed(
        sys.executable, PAYMENTS, "resume", "ledger", "paused", *(call["id"] for call in pending), **secret
    )
    assert answer == [["paid", "the call to pay was denied"], "answered\n"]
    assert [json.loads(line) for line in Path("ledger").read_text().splitlines()][1:] == pending[:1]


def test_an_old_executor_refuses_frames_and_goes_on_with_a_run_that_had_rows(released, connect, registry):
    registry.register_tool("fetch", lambda: namedtuple("Row", "id label")(7, "pen"))
    registry.register_tool("pay", lambda to: to, requires_approval=True)
    paused = connect().run("tools.pay(tools.fetch()[1])")
    with Sidecar(python=released) as sidecar:
        old = connect(**sidecar.client_settings)
        assert old.resume(paused.continuation, approve=[paused.pending[0].id]).value == "pen"
        with pytest.raises(CodemodeError, match="upgrade the executor"):
            connect(**sidecar.client_settings, keep_frames=True).run("1")


def test_an_old_executor_serves_a_second_try_and_pauses_without_looking_ahead(released, connect, registry):
    made = []
    registry.register_tool("send", lambda to: made.append(to))
    registry.register_tool("pay", lambda to: made.append(to), requires_approval=True)
    with Sidecar(python=released) as sidecar:
        old = connect(**sidecar.client_settings)
        token = old.run("tools.send('a')\n1 / 0").continue_token
        result = old.run(f"tools['__continue__']({token!r})\ntools.send('a'), tools.pay('b'), tools.pay('c')")
        for _ in "bc":
            assert (len(result.pending), result.upcoming) == (1, []), result.text
            result = old.resume(result.continuation, approve=[result.pending[0].id])
    assert (result.success, made) == (True, ["a", "b", "c"])


def test_a_program_gets_the_values_that_it_got_from_the_release(released):
    packages = {"PYTHONPATH": sysconfig.get_path("purelib")}  # Only this environment has pandas.
    old = printed(released, HERE / "values.py", **packages)
    new = printed(sys.executable, HERE / "values.py")
    assert old.pop("codec") != new.pop("codec")
    assert {name: (old[name], new[name]) for name in old if old[name] != new[name]} == {
        "value_counts": ("[2, 1]", "{7: 2, 9: 1}"),
    }


def test_a_project_that_the_release_set_up_is_valid(released):
    run([released, "-m", "codemode", "init"])
    checked = run([sys.executable, "-m", "codemode", "validate"])
    assert "The settings are valid" in checked.stdout and not checked.stderr
