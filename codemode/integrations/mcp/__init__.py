"""Codemode as an MCP server. It works with releases 1 and 2 of the SDK."""
