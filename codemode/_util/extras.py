"""Optional dependencies."""

from importlib import import_module

from codemode.errors import ConfigError


def require(extra: str, module: str) -> None:
    """Import an integration, or say which extra it lacks."""
    try:
        import_module(module)
    except ImportError as error:
        raise ConfigError(
            f'this needs the {extra} extra: in the checkout, pip install ".[{extra}]" ({error})'
        ) from error
