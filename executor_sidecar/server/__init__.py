"""The gRPC side of the executor. It relays what workers send and never runs or decodes it."""
