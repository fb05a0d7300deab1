"""The executor: runs scripts in confined processes and relays their tool calls."""
