"""All that defines a run. Running it again from this, with its journal, continues it."""

import keyword
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from codemode._util import files as file_transfer
from codemode._util import source
from codemode._util.names import listed
from codemode._util.text import is_unicode
from codemode.config import ClientConfig
from codemode.errors import InputError
from codemode.limits import UNLIMITED, Limits
from executor_sidecar.wire import codec
from executor_sidecar.wire.messages import Language

Home = tuple[Literal["run", "session"], bytes]  # What the store keeps a run under: a kind and an id.
_RESERVED = ("tools", "ToolError")
_PLAIN = codec.Dialect()


@dataclass
class Request:
    """A script, and all that it is given."""

    code: str
    language: Language = "PYTHON"
    timeout: float | None = None
    inputs: bytes = b""
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)
    libraries: list[str] = field(default_factory=list)
    correlation_id: str = ""
    seed: bytes = field(default_factory=lambda: os.urandom(32))
    home: Home | None = None
    tenant: str | None = None
    limits: Limits = UNLIMITED
    dialect: codec.Dialect | None = None
    needs_dialect: bool = False  # An executor of the first release couldn't read the inputs, or would lose frames.


def build_request(
    config: ClientConfig,
    code: str,
    *,
    language: Language = "PYTHON",
    timeout: float | None = None,
    inputs: Mapping[str, Any] | None = None,
    files: Mapping[str, file_transfer.FileContent] | None = None,
    env: Mapping[str, str] | None = None,
    libraries: Iterable[str] | str | None = None,
    correlation_id: str | None = None,
) -> Request:
    """Check a caller's arguments. Raises InputError."""
    if not isinstance(code, str):
        raise InputError(f"code must be a string, not {type(code).__name__}")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
    for name, mapping in (("inputs", inputs), ("files", files), ("env", env)):
        if mapping is not None and not isinstance(mapping, Mapping):
            raise InputError(f"{name} must be a mapping from names to values, not {type(mapping).__name__}")
    if language == "PYTHON" and len(code) <= config.max_code_length:
        code = source.clean(code)
    dialect = codec.LOSSLESS if config.keep_frames else _PLAIN
    encoded, needs_dialect = _encode_inputs(inputs, config.max_value_bytes, dialect) if inputs else (b"", False)
    return Request(
        code=code,
        language=language,
        timeout=None if timeout is None else min(timeout, 1e9),
        inputs=encoded,
        env=_checked_env(env) if env else {},
        files=file_transfer.load(files, config.max_files_bytes, config.max_file_count) if files else {},
        libraries=listed(libraries or (), "libraries"),
        correlation_id=os.urandom(8).hex() if correlation_id is None else _checked_id(str(correlation_id)),
        dialect=dialect,
        needs_dialect=needs_dialect or (config.keep_frames and language == "PYTHON"),
    )


def _encode_inputs(inputs: Mapping[str, Any], limit: int, dialect: codec.Dialect) -> tuple[bytes, bool]:
    for name in inputs:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise InputError(f"inputs: {name!r} can't name a Python variable")
        if name in _RESERVED or (name.startswith("__") and name.endswith("__")):
            raise InputError(f"inputs: the name {name!r} is taken in every script")
    try:
        return codec.encode_inputs(inputs, limit, dialect)
    except codec.CodecError as error:
        raise InputError(str(error)) from None


def _checked_env(env: Mapping[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise InputError(f"env[{name!r}]: names and values must be strings")
        if not name or "=" in name or "\0" in name + value or not is_unicode(name + value):
            raise InputError(f"env[{name!r}] can't be an environment variable")
    if (size := sum(map(len, [*env, *env.values()]))) > 1 << 20:
        raise InputError(f"env is {size:,} characters; the limit is {1 << 20:,}")
    return dict(env)


def _checked_id(correlation_id: str) -> str:
    if len(correlation_id) > 256 or not is_unicode(correlation_id):
        raise InputError("correlation_id must be text of at most 256 characters")
    return correlation_id
