"""One tool call's life on the host."""
