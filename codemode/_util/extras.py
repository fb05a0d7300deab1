"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from codemode.errors import ConfigError


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Surrounds the imports of an extra's packages, and says how to install it if one fails."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f'this needs the {extra} extra: in the checkout, pip install ".[{extra}]" ({error})'
        ) from error


def require(extra: str, module: str) -> None:
    """Import an integration, or say which extra it lacks."""
    with needing(extra):
        import_module(module)
