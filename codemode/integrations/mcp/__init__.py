"""MCP, both ways. Only `link` and `serving` import the SDK, and both work with its releases 1 and 2."""
