"""The tools of MCP servers. Only `link` imports the SDK, and it works with its releases 1 and 2."""
