"""The tools of MCP servers, through release 1 or 2 of the SDK. `definitions` and `servers` import without it."""
