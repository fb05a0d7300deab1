"""Code agents and drop-in code tools: thin layers over the one client. Import their names from `codemode`."""
