"""`codemode store`."""

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from codemode.cli.options import config_option

if TYPE_CHECKING:
    from codemode.record.store.store import Store
    from codemode.result import SessionStep

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_CONTROL = re.compile(r"[^\S\n\t ]|[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

tenant_option = click.option("--tenant", metavar="NAME", help="Keep to this tenant's records.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group("store")
def command() -> None:
    """List, read and expire the stored sessions and runs."""


@command.command("ls")
@config_option
@tenant_option
@json_option
def ls(config: Path | None, tenant: str | None, as_json: bool) -> None:
    """List what the store holds, the latest first."""
    with _opened(config) as store:
        rows = [
            {
                "tenant": line.key.tenant or None,
                "kind": line.key.kind,
                "id": line.key.id,
                "steps": line.steps,
                "status": line.status,
                "created": line.created.isoformat(timespec="seconds"),
                "updated": line.updated.isoformat(timespec="seconds"),
            }
            for line in store.summaries(tenant)
        ]
    if as_json:
        click.echo(json.dumps(rows))
        return
    columns = ["updated", "kind", "steps", "status", "tenant", "id"]
    table = [[name.upper() for name in columns], *([_cell(row[name]) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        click.echo("  ".join(map(str.ljust, cells, widths)).rstrip())


@command.command("show")
@click.argument("id")
@config_option
@tenant_option
@json_option
def show(id: str, config: Path | None, tenant: str | None, as_json: bool) -> None:
    """Print the steps of the session or run with this id."""
    from codemode.record.store.history import steps_of
    from codemode.record.store.lines import Key, Kind

    with _opened(config) as store:
        keys = [Key(tenant or "", kind, id) for kind in get_args(Kind)]
        found = {key: steps_of(store, key) for key in keys if store.line(key)}
    if not found:
        whose = f"of the tenant {tenant!r}" if tenant else "without a tenant; --tenant names one"
        raise click.ClickException(f"{store.name} has nothing with the id {id!r} {whose}")
    if as_json:
        lines = [
            {"tenant": tenant or None, "kind": key.kind, "id": id, "steps": [*map(_as_data, steps)]}
            for key, steps in found.items()
        ]
        click.echo(json.dumps(lines))
        return
    for key, steps in found.items():
        for step in steps:
            click.echo(_harmless(_as_text(step, key.kind)))


@command.command("prune")
@click.option("--older-than", required=True, metavar="AGE", help="Since the last write: 90s, 15m, 12h or 30d.")
@config_option
@tenant_option
@json_option
def prune(older_than: str, config: Path | None, tenant: str | None, as_json: bool) -> None:
    """Remove old records, with the tool results that they hold."""
    if not (age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd])", older_than.strip())):
        raise click.BadParameter("give a number and a unit, as in 90s, 15m, 12h or 30d", param_hint="--older-than")
    with _opened(config) as store:
        removed = store.prune(float(age[1]) * _UNITS[age[2]], tenant)
    click.echo(json.dumps({"removed": removed}) if as_json else f"Removed {removed:,}.")


@contextmanager
def _opened(path: Path | None) -> Iterator["Store"]:
    from codemode._util.extras import require
    from codemode.config import ClientConfig

    config = ClientConfig.from_file(path) if path else ClientConfig()
    if not config.store_url:
        raise click.ClickException(
            "there is no store; set store_url under client: in codemode.yaml, or CODEMODE_STORE_URL"
        )
    require("store", "sqlalchemy")
    from codemode.record.store.store import Store

    with closing(Store(config)) as store:
        yield store


def _as_data(step: "SessionStep") -> dict[str, Any]:
    from codemode._util.text import jsonable

    calls = [
        {"id": call.id, "name": call.name, "arguments": jsonable(call.arguments), "status": call.status}
        for call in step.tool_calls
    ]
    shown = {"number": step.number, "code": step.code, "status": step.status, "kept": step.kept}
    return shown | {"stdout": step.stdout, "tool_calls": calls}


def _as_text(step: "SessionStep", kind: str) -> str:
    from textwrap import indent

    from codemode._util.text import as_json

    heading = f"Step {step.number}" if kind == "session" else kind.capitalize()
    undone = ", not in the state" if kind == "session" and step.status and not step.kept else ""
    calls = (f"{_cell(call.name)} {as_json(call.arguments)}: {call.status} (id {call.id})" for call in step.tool_calls)
    sections = {"Code": step.code, "Calls": "\n".join(calls), "Output": step.stdout}
    body = "".join(f"  {title}:\n{indent(text.rstrip(), '    ')}\n" for title, text in sections.items() if text)
    return f"{heading}: {step.status or 'unfinished'}{undone}\n{body}"


def _cell(value: object) -> str:
    """An id is any text, so one that could pass for more of the table is quoted."""
    text = "-" if value is None else str(value)
    return text if text.isprintable() and " " not in text else repr(text)


def _harmless(text: str) -> str:
    """A script's output mustn't drive the reader's terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
