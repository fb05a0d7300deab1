"""A bare gRPC echo. Run in an executor's container, it takes over that executor's socket and certificates."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from executor_sidecar.settings.container import SETTINGS_DIRECTORY, SOCKET_DIRECTORY

METHOD = "/floor/Echo"

if __name__ == "__main__":
    key, certificate, authority = (
        Path(SETTINGS_DIRECTORY, name).read_bytes() for name in ("server.key", "server.crt", "ca.crt")
    )
    methods = {"Echo": grpc.stream_stream_rpc_method_handler(lambda requests, context: requests)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("floor", methods)])
    os.unlink(path := f"{SOCKET_DIRECTORY}/executor.sock")
    server.add_secure_port(f"unix:{path}", grpc.ssl_server_credentials([(key, certificate)], authority, True))
    server.start()
    print("listening", flush=True)
    sys.stdin.read()
