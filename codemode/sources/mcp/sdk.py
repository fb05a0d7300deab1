"""Where the two releases of the MCP SDK differ."""

from importlib import import_module
from typing import Any

from mcp import ClientSession

# Only release 2 speaks revision 2026-07-28, which has no handshake and no requests from the server.
SPEAKS_2026 = hasattr(ClientSession, "discover")
httpx: Any = import_module("httpx2" if SPEAKS_2026 else "httpx")


def mirrored_arguments(input_schema: dict[str, Any], arguments: dict[str, Any]) -> dict[str, str]:
    """The arguments that revision 2026-07-28 also sends as headers, where the schema marks them."""
    inbound = import_module("mcp.shared.inbound")
    return dict(inbound.mcp_param_headers(inbound.x_mcp_header_map(input_schema), arguments))


def fault_in_mirroring(input_schema: dict[str, Any]) -> str | None:
    """What is wrong with those marks. The revision says to leave such a tool out."""
    return import_module("mcp.shared.inbound").find_invalid_x_mcp_header(input_schema)  # type: ignore[no-any-return]


def unwrapped(message: Any) -> Any:
    """Release 1 wraps each message in a root model."""
    return getattr(message, "root", message)
