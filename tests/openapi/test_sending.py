"""Responses, retries, limits and credentials."""

import asyncio
import gzip
import logging
import socket
import ssl
import time
import tracemalloc
from email.utils import formatdate

import httpx
import pytest
from support.http_servers import HANG, HANG_UP, Recorder
from support.openapi import body, one, parameter
from support.waiting import wait_until

from codemode import ConfigError

TOKEN = "s3cret/0123456789abcdef"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def test_a_call_returns_json_else_text_else_bytes(add, call, server):
    add(one())
    cases = [
        (b'"a"', "application/problem+json; charset=utf-8", "a"),
        (b"\xef\xbb\xbf[1]", "application/json", [1]),
        (b"{oops", "application/json", "{oops"),
        (b"007", "text/plain", "007"),
        (b"caf\xe9", "text/plain; charset=latin-1", "café"),
        (b"\xff\xfe\xfd", "application/x-thing", b"\xff\xfe\xfd"),
        (b"GIF89a", "image/gif", b"GIF89a"),
        (b"", "application/json", None),
    ]
    for content, kind, _ in cases:
        server.reply(200, content, Content_Type=kind)
    assert [call().value for _ in cases] == [case[2] for case in cases]


def test_a_script_can_reach_the_status_and_headers(add, call, server):
    add(one())
    server.reply(206, [1], Link="</things?page=2>; rel=next", Set_Cookie="sid=private")
    reply = call(full_response=True).value
    assert (reply["status"], reply["body"], reply["headers"]["link"]) == (206, [1], "</things?page=2>; rel=next")
    assert "private" not in str(reply)
    call()
    assert "Cookie" not in server.requests[1].headers


@pytest.mark.parametrize(("method", "tries"), [("get", 3), ("put", 3), ("delete", 3), ("post", 1), ("patch", 1)])
def test_only_what_is_safe_to_repeat_is_tried_again(add, call, server, method, tries):
    add(one(method))
    for _ in range(5):
        server.reply(503, b"busy")
    result = call()
    assert "HTTP 503 Service Unavailable: busy" in result.error.message
    assert (len(server.requests), result.tool_calls[0].status) == (tries, "error")


def test_retry_after_is_waited_out_if_the_time_limit_allows(add, call, server):
    add(one())
    server.reply(429, Retry_After="0.2")
    began = time.monotonic()
    assert call().success and time.monotonic() - began >= 0.2
    for wait in ("3600", formatdate(time.time() + 3600, usegmt=True)):
        server.reply(429, Retry_After=wait)
        assert f"Retry-After: {wait}" in call().error.message
    assert len(server.requests) == 4


@pytest.mark.parametrize("reply", [HANG_UP, (504, b"", {}), (200, b"{", {"Content_Length": 9})])
def test_a_write_whose_reply_is_lost_is_unknown_and_is_not_repeated(add, call, server, reply):
    add(one("post"))
    server.replies.append(reply)
    result = call()
    assert "may have taken effect" in result.error.message
    assert (len(server.requests), result.tool_calls[0].status) == (1, "unknown")


def test_a_delete_that_fails_after_a_lost_reply_is_still_unknown(add, call, server):
    add(one("delete"))
    server.replies.append(HANG_UP)
    server.reply(404)
    assert call().tool_calls[0].status == "unknown"


@pytest.mark.parametrize("given", [{}, {"Idempotency-Key": None}, {"Idempotency-Key": ""}])
def test_a_write_with_an_idempotency_key_is_repeated_under_the_calls_id(add, call, server, given):
    add(one("post", parameters=[parameter("Idempotency-Key", "header", required=True)]))
    server.replies.append(HANG_UP)
    result = call(**given)
    assert result.success
    assert [request.headers["Idempotency-Key"] for request in server.requests] == [result.tool_calls[0].id] * 2


def test_a_write_that_never_left_says_so(add, call):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        add(one("post"), base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        result = call()
    assert "nothing ran" in result.error.message and result.tool_calls[0].status == "error"


def test_a_call_has_a_time_limit(add, call, server):
    add(one(), call_timeout=0.1)
    server.replies.append(HANG)
    assert "no answer in 0.1 s (call_timeout)" in call().error.message


def test_the_end_of_a_run_ends_its_request(add, client, server):
    add(one())
    server.replies.append(HANG)

    async def abandon():
        running = asyncio.create_task(client.run_async("tools['api.op']()"))
        await asyncio.to_thread(wait_until, lambda: server.requests)
        running.cancel()
        await asyncio.to_thread(wait_until, lambda: server.requests[0].left)

    asyncio.run(abandon())


def test_one_runs_slow_calls_hold_up_nobody_else(add, call, connect, server):
    add(one())
    server.replies += [HANG] * 120
    crowded = connect(max_concurrent_calls=120)

    async def crowd():
        running = asyncio.create_task(crowded.run_async("tools['api.op'].map([{}] * 120)"))
        await asyncio.to_thread(wait_until, lambda: len(server.requests) == 120 and not server.replies)
        assert (await asyncio.to_thread(call)).success
        running.cancel()

    asyncio.run(crowd())


def test_the_bound_counts_what_a_response_unpacks_to(add, call, registry, server):
    add(one(), max_response_bytes=100_000)
    server.reply(200, gzip.compress(b"a" * 99_999) + gzip.compress(b"b"), Content_Encoding="gzip")
    assert call().value == "a" * 99_999 + "b"
    server.reply(200, gzip.compress(b"a" * 1000)[:-9], Content_Encoding="gzip")
    assert "cut short" in call().error.message
    server.reply(200, gzip.compress(bytes(10 << 20)) * 20, Content_Encoding="gzip")
    tracemalloc.start()
    try:
        with pytest.raises(RuntimeError, match=r"larger than 100,000 bytes \(max_response_bytes\)"):
            registry.get_tool("api.op")()
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


class KeyInQuery(httpx.Auth):
    def auth_flow(self, request):
        request.url = request.url.copy_merge_params({"k": TOKEN})
        yield request


def test_credentials_follow_a_redirect_only_on_their_own_host(add, call, server):
    add(one(parameters=[parameter("sid", "cookie")]), headers={"X-Custom": "mine", **BEARER}, auth=KeyInQuery())
    with Recorder() as other:
        server.reply(307, Location="/moved")
        server.reply(302, Location=f"{other.url}/file")
        other.reply(302, Location="/again")
        other.reply(200, b"content")
        assert call(sid="1").value == "content"
    assert server.requests[1].headers["X-Custom"] == "mine"
    assert [request.target for request in other.requests] == ["/file", "/again"]
    assert not {"X-Custom", "Authorization", "Cookie"} & {name for one in other.requests for name in one.headers}


@pytest.mark.parametrize(
    ("method", "status", "sent"),
    [("post", 301, ["POST"]), ("delete", 302, ["DELETE"]), ("post", 303, ["POST", "GET"]), ("put", 301, ["PUT"] * 2)],
)
def test_a_read_never_stands_in_for_a_write_that_was_redirected(add, call, server, method, status, sent):
    add(one(method))
    server.reply(status, Location="/things/")
    assert (call().success, [request.method for request in server.requests]) == (len(sent) == 2, sent)


def test_a_body_does_not_follow_a_redirect_to_another_host(add, call, server):
    add(one("post", requestBody=body({})))
    with Recorder() as other:
        server.reply(307, Location=other.url)
        assert "isn't followed" in call(body={"card": 1}).error.message
    assert other.requests == []


@pytest.mark.parametrize("way", ["headers", "function", "basic", "auth object", "url"])
def test_a_credential_that_the_server_quotes_reaches_no_script_and_no_log(add, call, server, caplog, way):
    ways = {
        "headers": {"headers": BEARER},
        "function": {"headers": lambda context: {"X-SubscriptionKey": TOKEN}},
        "basic": {"auth": ("me", TOKEN)},
        "auth object": {"auth": KeyInQuery()},
        "url": {"base_url": f"{server.url}?api_key={TOKEN}"},
    }
    api = add(one(), **ways[way])
    server.reply(401, {"error": f"{TOKEN} has expired"})
    server.reply(200, {"next": f"/things?key={TOKEN.replace('/', '%2F')}"}, Link=TOKEN)
    with caplog.at_level(logging.DEBUG):
        refused, paged = call(), call(full_response=True)
    assert "[credential] has expired" in refused.text and "HTTP Request" in caplog.text
    assert "s3cret" not in f"{refused.text} {refused.tool_calls} {paged.value} {caplog.text} {api.definition!r}"


def test_a_key_in_the_base_urls_path_reaches_no_error_and_no_log(add, call, server, caplog):
    add(one(), base_url=server.url + (path := "/bot12:s3cret0123456789abcdef"))
    server.reply(404, f"Cannot GET {path}/things".encode())
    with caplog.at_level(logging.INFO):
        assert "Cannot GET /bot12:[credential]/things" in call().text
    assert server.url in caplog.text and "s3cret" not in caplog.text


def test_a_credential_reaches_no_continuation_and_no_store(add, connect, server, tmp_path):
    add(one("post"), headers=lambda token: {"Authorization": f"Bearer {token}"}, requires_approval=True)
    client = connect(store_url=f"sqlite:///{tmp_path}/store.db")
    server.reply(200, {"you": TOKEN})
    server.reply(401, {"expired": TOKEN})
    result, seen = client.run("tools.api.op(full_response=tools.api.op() is None)", id="a", context=TOKEN), b""
    while result.continuation:
        seen += result.continuation
        result = client.resume(result.continuation, approve=[result.pending[0].id], context=TOKEN)
    seen += b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert "__continue__" in result.text and "s3cret" not in result.text
    assert b"[credential]" in seen and b"s3cret" not in seen


def test_a_header_of_any_other_name_is_hidden_in_errors_and_kept_in_results(add, call, server):
    add(one(), headers={"X-Account": (account := "acct-0123456789abcdef")})
    server.reply(403, {"closed": account})
    server.reply(200, {"id": account})
    assert account not in call().text and call().value == {"id": account}


@pytest.mark.parametrize(
    "headers", [lambda context: {}[TOKEN], lambda context: {"A": f"{TOKEN}\n"}, lambda context: TOKEN]
)
def test_a_faulty_headers_function_sends_nothing_and_shows_nothing(add, call, server, headers):
    add(one(), headers=headers)
    result = call()
    assert "headers function" in result.text and "s3cret" not in result.text and server.requests == []


def test_a_private_authority_is_trusted_only_when_it_is_named(add, call, certificates, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates / "server.crt", certificates / "server.key")
    with Recorder(tls) as secure, Recorder() as plain:
        with add(one(), base_url=secure.url):
            assert "set ca_file" in call().error.message
        with add(one(), base_url=secure.url, ca_file=certificates / "ca.crt"):
            assert call().success
            secure.reply(302, Location=plain.url)
            assert "isn't followed" in call().error.message
    with pytest.raises(ConfigError, match="ca_file"):
        add(one(), ca_file="absent.pem")
