"""Tools that live elsewhere: on MCP servers, and behind APIs that OpenAPI describes."""
