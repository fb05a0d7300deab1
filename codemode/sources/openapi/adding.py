"""Adding APIs to a registry. This module can be imported without the extra, so that it can name it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from codemode._util.extras import require
from codemode.sources import source
from codemode.sources.openapi.definitions import Definition

if TYPE_CHECKING:
    from codemode.registry.view import Shelf
    from codemode.sources.openapi.api import Api


def add_api(shelf: Shelf, name: str, **options: Any) -> Api:
    """Add one API, from the arguments of `add_openapi`."""
    return add_apis(shelf, {name: Definition.checked(f"API {name!r}", **options)})[0]


def add_apis(shelf: Shelf, definitions: Mapping[str, Definition]) -> list[Api]:
    """Add several. If one fails, none is left behind."""
    require("openapi", "codemode.sources.openapi.api")
    from codemode.sources.openapi.api import Api

    return source.add(shelf, Api, definitions)
