"""HTTP servers on loopback, each served from a thread."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import uvicorn

HANG_UP, HANG = object(), object()


@contextmanager
def running(app, listener=None):
    """Serves an ASGI app, and yields its origin. Leaving the block drops every connection, as a crash would."""
    listener = listener or socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    loop, stop = asyncio.new_event_loop(), asyncio.Event()

    async def serve():
        main = asyncio.create_task(server.serve([listener]))
        await stop.wait()
        for acceptor in server.servers:
            acceptor.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await asyncio.sleep(0.01)
        for task in (others := asyncio.all_tasks() - {asyncio.current_task()} | {main}):
            task.cancel()
        await asyncio.wait(others, timeout=2)

    thread = threading.Thread(target=loop.run_until_complete, args=(serve(),), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()
        loop.close()


class Recorder(ThreadingHTTPServer):
    """Keeps each request as it arrived. It answers with `replies` in turn, and then with an empty object."""

    request_queue_size = 200

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.requests, self.replies = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reply(self, status=200, body=b"", **headers):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content_Type": "application/json", **headers}
        self.replies.append((status, body, headers))

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(method=self.command, target=self.path, headers=self.headers, body=body, left=False)
        self.server.requests.append(request)
        reply = self.server.replies.pop(0) if self.server.replies else (200, b"{}", {})
        if reply is HANG:
            self.rfile.read(1)
            request.left = True
        elif reply is not HANG_UP:
            status, body, headers = reply
            self.send_response(status)
            for name, value in {"Content_Length": len(body), **headers}.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *arguments):
        pass
