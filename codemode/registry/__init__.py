"""Tools, their schemas, and read-only views of them."""
