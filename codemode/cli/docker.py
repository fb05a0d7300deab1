"""`codemode docker`: the executor in a hardened container."""

import dataclasses
import json
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from codemode._util.addresses import Address
from codemode.cli.options import config_option
from codemode.cli.validate import warnings
from codemode.config import ClientConfig
from codemode.deploy import assets, compose, engine, hardening, images
from codemode.deploy.deployment import Deployment
from codemode.deploy.settings import DockerSettings
from codemode.deploy.status import Status
from codemode.project import gitignore

name_option = click.option("--name", help="The container's name.  [default: codemode-executor]")
image_option = click.option("--image", help="The image's name.  [default: codemode-executor]")

_REMEDIES = {
    "missing": "Start it with `codemode docker start`.",
    "stopped": "Start it with `codemode docker start`.",
    "unreachable": "Its relay isn't running; `codemode docker start` starts it.",
    "unhealthy": "See `codemode docker logs`; `codemode docker start` restarts it.",
}


@click.group("docker")
def command() -> None:
    """Build and run the executor in a container that has no network."""


@command.command()
@config_option
@image_option
@click.option("--base-image", help="An image with Python 3.11 or later.  [default: python:3.12-slim]")
@click.option(
    "--dockerfile",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="Your own, to be the base; or an edited copy of the exported one, to be used in its place.",
)
@click.option("--data", is_flag=True, help=f"Add {', '.join(images.DATA_PACKAGES)}.")
@click.option("--node", is_flag=True, help="Add Node.js, to run JavaScript.")
@click.option("--no-cache", is_flag=True, help="Fetch the newest wheels, and reuse no layer.")
def build(config: Path | None, dockerfile: Path | None, no_cache: bool, **options: Any) -> None:
    """Build the executor's image from this installation."""
    settings = _docker_settings(config, **options)
    wheel_cache_dir = ClientConfig.from_file(config).wheel_cache_dir
    with tempfile.TemporaryDirectory() as empty:
        builder = images.Builder(
            engine.connect(), wheel_cache_dir=Path(empty) if no_cache else wheel_cache_dir, progress=_show_progress
        )
        builder.build(settings, dockerfile, cache=not no_cache)
    image = f" --image {settings.image}" if options["image"] else ""
    click.echo(f"Built {settings.image}. Run it with `codemode docker start{image}`.")


@command.command()
@config_option
@click.option("--port", type=click.IntRange(0, 65535), help="The port to publish; 0 for any.  [default: 8001]")
@name_option
@image_option
def start(config: Path | None, port: int | None, **options: Any) -> None:
    """Start the executor and wait until it is healthy. Repeat it to apply new settings or a new image."""
    settings = _docker_settings(config, **options)
    client = ClientConfig.from_file(config, **({} if port is None else {"sidecar_port": port}))
    daemon = engine.connect()
    deployment = Deployment(daemon, settings.name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that this, too, puts everything back.
    if (load := deployment.status().load) and load["running"]:
        click.echo(f"If anything has changed, this waits for {load['running']} running scripts.", err=True)
    changed = deployment.start(settings, client)
    status = deployment.status()
    click.echo(f"{status.name} is {'' if changed else 'already '}{status.state} at {status.url}")
    if status.isolation and not status.isolation["landlock_abi"]:
        click.echo(f"Warning: {_isolation(status.isolation)}", err=True)
    with engine.attempting("ask Docker about itself"):
        unlimited = hardening.missing_limits(daemon.info())
    for warning in filter(None, (unlimited, *warnings(client, {}), *_mismatches(settings, client, status))):
        click.echo(f"Warning: {warning}", err=True)
    if status.url and not _leads_to(client.executor_url, status.url):
        click.echo(
            f"Note: clients here use {client.executor_url or 'the embedded executor'}. "
            f"To use this one, set executor_url to {status.url.replace('0.0.0.0', '127.0.0.1')}",
            err=True,
        )


@command.command()
@config_option
@name_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def status(config: Path | None, name: str | None, as_json: bool) -> None:
    """Show the executor's health and the isolation in force. Exits with 1 unless it is healthy."""
    found = _deployment(config, name).status()
    click.echo(json.dumps({"healthy": found.healthy, **dataclasses.asdict(found)}) if as_json else _report(found))
    raise SystemExit(int(not found.healthy))


@command.command()
@config_option
@name_option
@click.option("--timeout", type=click.IntRange(0), help="Seconds to wait for running scripts.  [default: max_timeout]")
def stop(config: Path | None, name: str | None, timeout: int | None) -> None:
    """Stop the executor, once running scripts have finished."""
    deployment = _deployment(config, name)
    click.echo(f"Stopped {deployment.name}." if deployment.stop(timeout) else f"{deployment.name} isn't running.")


@command.command()
@config_option
@name_option
@click.option("--follow", "-f", is_flag=True, help="Keep printing new lines.")
@click.option("--tail", "-n", type=click.IntRange(0), help="Begin with this many of the last lines.")
def logs(config: Path | None, name: str | None, follow: bool, tail: int | None) -> None:
    """Print the executor's log: one JSON object a line."""
    for chunk in _deployment(config, name).logs(follow=follow, tail=tail):
        click.echo(chunk, nl=False)


@command.command()
@config_option
@name_option
def remove(config: Path | None, name: str | None) -> None:
    """Stop the executor, and remove its containers and volumes. The image stays."""
    deployment = _deployment(config, name)
    click.echo(f"Removed {deployment.name}." if deployment.remove() else f"There is no {deployment.name} to remove.")


@command.command()
@config_option
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), default=".env", show_default=True)
def env(config: Path | None, output: Path) -> None:
    """Write what Compose needs of codemode.yaml to an env file, keeping its other lines."""
    settings = _docker_settings(config)
    if not settings.config_file.exists():
        raise click.ClickException(f"there is no {settings.config_file}; make it with `codemode init`")
    made_key = compose.write_env(output, settings, ClientConfig.from_file(config))
    if made_key and output == Path(".env"):
        gitignore.add_secrets()
    click.echo(f"Wrote Compose's variables{' and a new API key' if made_key else ''} to {output}.")
    if "pids" in settings.model_fields_set:
        click.echo(f"Note: Compose doesn't read docker.pids; set pids_limit: {settings.pids} in its file.", err=True)


@command.command("assets")
@config_option
@click.option("--dest", type=click.Path(file_okay=False, path_type=Path), default="deploy", show_default=True)
@click.option("--force", is_flag=True, help="Overwrite files that exist.")
@click.option("--wheels", is_flag=True, help="Add the wheels that the image needs, to build without an index.")
def export_assets(config: Path | None, dest: Path, force: bool, wheels: bool) -> None:
    """Export the Dockerfile, the Compose file and the Kubernetes manifests."""
    with tempfile.TemporaryDirectory() as gathered:
        if wheels:  # First, as it may fail.
            settings, cache = _docker_settings(config), ClientConfig.from_file(config).wheel_cache_dir
            builder = images.Builder(engine.connect(), wheel_cache_dir=cache, progress=_show_progress)
            builder.gather_wheels(settings.base_image, images.packages(settings), Path(gathered))
        written = assets.export(dest, force)
        if wheels:
            with engine.attempting(f"write the wheels to {dest}"):
                shutil.copytree(gathered, dest / "wheels", dirs_exist_ok=True)
                (dest / "wheels").chmod(0o755)
    click.echo(f"Wrote {len(written)} files{' and the wheels' if wheels else ''} to {dest}.")
    for path in assets.differing(dest):
        click.echo(f"Kept {path}, which differs from this release's; --force overwrites it.", err=True)


def _docker_settings(config: Path | None, **options: Any) -> DockerSettings:
    return DockerSettings.from_file(config, **{name: value for name, value in options.items() if value})


def _deployment(config: Path | None, name: str | None) -> Deployment:
    # With a name, a broken codemode.yaml can't stand in the way of stopping a container.
    if name:
        return Deployment(engine.connect(), name)
    settings = _docker_settings(config)
    deployment = Deployment(engine.connect(), settings.name)
    if settings.config_file.exists():  # Every project has the same default name.
        deployment.refuse_other_project(settings)
    return deployment


def _mismatches(settings: DockerSettings, client: ClientConfig, status: Status) -> Iterator[str]:
    wanted = {canonicalize_name(Requirement(package).name) for package in images.packages(settings)}
    lacking = sorted(wanted - status.packages.keys()) + ["Node.js"] * (settings.node and not status.javascript)
    if lacking and status.healthy:
        yield f"the image lacks {', '.join(lacking)}; run `codemode docker build`, and start again"
    if settings.memory_bytes <= client.max_memory_bytes:
        yield "docker.memory_bytes isn't above max_memory_bytes, so runs will be out of memory before their limit"


def _show_progress(line: str) -> None:
    width = shutil.get_terminal_size().columns
    is_long_step = line.startswith("Step ") and len(line) > width
    click.echo(line[: width - 4] + " ..." if is_long_step else line, err=True)


def _leads_to(configured: str | None, published: str) -> bool:
    if configured is None:
        return False
    address = Address.parse(configured)
    return Address.parse(published).hosts[0][1] in [port for _, port in address.hosts]


def _report(status: Status) -> str:
    rows = {"Image": status.image, "URL": status.url}
    if status.authentication:
        methods = {"tls": "TLS", "client_certificates": "client certificates", "api_key": "API key"}
        rows["Access"] = ", ".join(label for method, label in methods.items() if status.authentication[method])
    if status.isolation:
        rows["Isolation"] = _isolation(status.isolation)
    if box := status.container:
        flags = {
            "read_only": "read-only root",
            "capabilities_dropped": "no capabilities",
            "no_new_privileges": "no new privileges",
        }
        in_force = [label for flag, label in flags.items() if box[flag]]
        rows["Container"] = ", ".join([f"network {box['network']}", f"user {box['user']}", *in_force, box["runtime"]])
        rows["Limits"] = (
            f"memory {_size(box['memory_bytes'])}, /tmp {_size(box['tmpfs_bytes'])}, "
            f"CPUs {f'{cpus:g}' if (cpus := box['cpus']) else 'unlimited'}, pids {box['pids'] or 'unlimited'}"
        )
    if status.load:
        rows["Runs"] = "{running} of {max_running}, {queued} queued; sessions {sessions} of {max_sessions}".format(
            **status.load
        )
        rows["Languages"] = f"Python {status.python}{', JavaScript' if status.javascript else ''}"
    heading = f"{status.name} is {status.state}. {_REMEDIES.get(status.state, '')}".strip()
    return "\n".join([heading, *(f"  {label:<10} {value}" for label, value in rows.items() if value)])


def _isolation(isolation: dict[str, Any]) -> str:
    if isolation["landlock_abi"]:
        return f"per-run: each script is confined by Landlock (ABI {isolation['landlock_abi']}) and seccomp"
    return "single-tenant: without Landlock, scripts can read each other's files and the executor's credentials"


def _size(count: int | None) -> str:
    return f"{count / (1 << 30):.3g} GiB" if count else "unlimited"
