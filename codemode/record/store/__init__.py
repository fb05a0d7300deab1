"""Records in SQLite or PostgreSQL. `store.py` is the way in, and needs the extra `store`; `lines.py` doesn't."""
