"""Talking to a worker over its own socket. The host runs this when embedded, and the sidecar when remote.

Nothing here imports gRPC or trusts a worker. Slots and workers come from a supervisor, through a Desk.
"""
