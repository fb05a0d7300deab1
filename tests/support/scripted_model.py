"""A language model that follows a script, served on loopback as OpenAI's chat completions API.

    with ScriptedModel(tool_call("execute", code="1 + 1"), lambda request: last_text(request)) as model:
        OpenAI(base_url=model.base_url, api_key="unused")

A reply is a str, a `Reply`, an `HttpError`, or a function from the request's body to one of those.
"""

import itertools
import json
import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    text: str | None = None
    tool_calls: list | tuple = ()
    """Pairs of a name and its arguments. Arguments given as a str are sent as they are, valid JSON or not."""
    finish_reason: str | None = None
    refusal: str | None = None


@dataclass
class HttpError:
    status: int
    message: str = "scripted failure"
    code: str | None = None


def tool_call(name, /, **arguments):
    return Reply(tool_calls=[(name, arguments)])


def last_text(request):
    """The text of a request's last message: after a tool call, what the tool answered."""
    content = request["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class ScriptedModel:
    """Gives `replies` in order, and `default` from then on. With no default, a further request is an HTTP 400."""

    def __init__(self, *replies, default=None):
        self.replies = deque(replies)
        self.default = HttpError(400, "the scripted model has no reply left") if default is None else default
        self.requests = []  # The body of each, parsed.
        self.headers = []
        self._lock = threading.Lock()
        self._ids = itertools.count(1)

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.base_url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    @property
    def env(self):
        """The variables that point a program at this model."""
        return {"OPENAI_BASE_URL": self.base_url, "OPENAI_API_KEY": "scripted"}

    def _answer(self, request, headers):
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
            reply = self.replies.popleft() if self.replies else self.default
        reply = reply(request) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply

    def _completion(self, request, reply):
        message = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
        for name, arguments in reply.tool_calls:
            function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
            call = {"id": f"call_{next(self._ids)}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        finish_reason = reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")
        return {
            "id": f"chatcmpl-{next(self._ids)}",
            "object": "chat.completion",
            "created": 0,
            "model": request.get("model", "scripted"),
            "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
        }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/chat/completions"):
            reply = model._answer(request, self.headers)
        else:
            reply = HttpError(404, f"only chat completions are scripted, not {self.path}")
        if isinstance(reply, HttpError):
            error = {"message": reply.message, "type": "scripted_error", "code": reply.code}
            self._send(reply.status, "application/json", json.dumps({"error": error}))
        elif request.get("stream"):
            chunk = _as_chunk(model._completion(request, reply))
            self._send(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
        else:
            self._send(200, "application/json", json.dumps(model._completion(request, reply)))

    def _send(self, status, content_type, text):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After-Ms", "1")  # Clients that retry an error needn't wait.
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def _as_chunk(completion):
    choice = completion["choices"][0]
    choice["delta"] = choice.pop("message")
    for index, call in enumerate(choice["delta"].get("tool_calls", ())):
        call["index"] = index
    return completion | {"object": "chat.completion.chunk"}
