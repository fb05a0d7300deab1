"""`codemode tls`."""

from pathlib import Path

import click

from codemode.errors import ConfigError
from codemode.project import certificates, gitignore, private_files


@click.group("tls")
def command() -> None:
    """Make and renew certificates."""


@command.command("generate-certs", short_help="Issue the executor's and the client's certificates.")
@click.option("--host", "hosts", multiple=True, metavar="NAME", help="Another name or IP address. May be repeated.")
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=certificates.DIRECTORY,
    show_default=True,
    help="Where the files lie.",
)
@click.option(
    "--days",
    type=click.IntRange(1, certificates.AUTHORITY_DAYS),
    default=certificates.DEFAULT_DAYS,
    show_default=True,
    help="How long they are valid.",
)
@click.option("--force", is_flag=True, help="Replace the CA too. Every earlier certificate stops working.")
def generate_certs(hosts: tuple[str, ...], directory: Path, days: int, force: bool) -> None:
    """Issue the executor's and the client's certificates, for localhost, executor and each --host.

    A CA that is already there signs them, so clients keep working, and names added earlier stay.
    """
    is_new = force or not any((directory / name).exists() for name in certificates.FILES)
    files = certificates.new_files(directory, hosts, days) if is_new else _renewed(directory, hosts, days)
    if directory == certificates.DIRECTORY:
        gitignore.add_secrets()
    with private_files.writing(files):
        server = certificates.load(directory / "server.crt")[0]
    click.echo(f"Wrote {', '.join(path.name for path in files)} in {directory}")
    click.echo(f"Valid until {server.not_valid_after_utc:%Y-%m-%d} for {', '.join(certificates.names_in(server))}")
    click.echo("An executor takes them when it next starts: codemode docker start")


def _renewed(directory: Path, hosts: tuple[str, ...], days: int) -> dict[Path, bytes]:
    try:
        authority = certificates.load_authority(directory)
        if certificates.days_left(authority.certificate) < 1:
            raise ConfigError(f"{directory / 'ca.crt'} has expired")
        earlier: list[str] = []
        for path in filter(Path.exists, (directory / "server.crt", directory / "client.crt")):
            certificate = certificates.load(path)[0]
            if not certificates.is_issued_by(certificate, authority.certificate):
                raise ConfigError(f"{path} is from another CA")
            earlier += certificates.names_in(certificate)
    except ConfigError as error:
        raise ConfigError(f"{error}. Use --force for a new CA, or --dir for another folder") from None
    days = min(days, int(certificates.days_left(authority.certificate)))
    return certificates.issued_files(authority, directory, [*earlier, *hosts], days)
