"""Each user's own credentials over MCP. tests/packaging runs this file under both releases of the SDK."""

import asyncio
import logging
from collections import defaultdict
from types import SimpleNamespace

import httpx
import pytest
from support.docs import blocks
from support.http_servers import Recorder
from support.mcp_sdk_server import serving

from codemode import ConfigError
from codemode.sources.mcp import pool

TOKEN = "s3cret-0123456789abcdef"


@pytest.fixture(scope="module")
def url():
    with serving([]) as url:
        yield url


def bearer(user):
    return {"Authorization": f"Bearer token-of-{user}"} if user else {}


def test_a_hundred_concurrent_runs_each_carry_their_own_users_token(add, client, url):
    add("s", url=url, headers=bearer)
    users = ["ann", "bob"] * 50

    async def crowd():
        return await asyncio.gather(*(client.run_async("tools.s.me()", context=user) for user in users))

    seen = [result.value for result in asyncio.run(crowd())]
    assert [user for user, _ in seen] == users
    sessions = defaultdict(set)
    for user, session in seen:
        sessions[session].add(user)
    assert sorted(map(list, sessions.values())) == [["ann"], ["bob"]]


def test_the_function_gets_none_for_listing_and_each_steps_context_after(add, client, url):
    contexts = []

    async def headers(user):
        contexts.append(user)
        return bearer(user)

    add("s", url=url, headers=headers, requires_approval=["add"])
    with client.session() as session:
        assert [session.run("tools.s.me()[0]", context=user).value for user in ("ann", "bob")] == ["ann", "bob"]
    paused = client.run("tools.s.add(1, 2)\ntools.s.me()[0]", context="eve")
    assert client.resume(paused.continuation, approve=[paused.pending[0].id], context="eve").value == "eve"
    assert contexts == [None, "ann", "bob", "eve", "eve"]


def test_the_snippet_in_the_docs_runs(registry, client, url):
    names = {"registry": registry, "client": client, "crm_url": url, "code": "tools.crm.me()[0]"}
    exec(blocks("mcp.md", "py")[1], names := names | {"user": SimpleNamespace(token="ann")})
    assert names["result"].value == "ann"


def test_idle_users_connections_give_way(add, client, url, monkeypatch):
    monkeypatch.setattr(pool, "_MAX_IDLE", 2)
    add("s", url=url, headers=bearer)
    first, again, _, _, last = (
        client.run("tools.s.me()", context=u).value for u in ("ann", "ann", "bob", "eve", "ann")
    )
    assert first == again != last and last[0] == "ann"


def test_one_users_refusal_costs_nobody_else(add, client):
    calls = []
    with serving(calls, token="token-of-ann") as url:
        with pytest.raises(ConfigError, match=r"HTTP 401.*must also take None"):
            add("s", url=url, headers=lambda user: bearer(user.name))
        with add("s", url=url, headers=lambda user: bearer(user or "ann")):
            refused = client.run("tools.s.add(1, 2)", context="bob")
            assert "nothing ran" in refused.text and "HTTP 401" in refused.text
            assert client.run("tools.s.add(1, 2)", context="ann").value == 3
    assert calls == ["add"]


class Signed(httpx.Auth):
    def auth_flow(self, request):
        request.headers["Authorization"] = f"Bearer {TOKEN}"
        yield request


@pytest.mark.parametrize("options", [{"headers": {"Authorization": f"Bearer {TOKEN}"}}, {"auth": Signed()}])
def test_a_credential_reaches_no_script_and_no_log(add, client, url, caplog, options):
    with caplog.at_level(logging.INFO), caplog.at_level(logging.DEBUG, "mcp.client"):
        server = add("s", url=f"{url}?api_key={TOKEN}", **options)
        results = [client.run(f"tools.s.quote(fail={fail})") for fail in (False, True)]
    assert all("you sent" in result.text and "[credential]" in result.text for result in results)
    logged = [record.getMessage() for record in caplog.records if not record.name.startswith("mcp.server")]
    assert "s3cret" not in f"{[result.text for result in results]} {logged} {server.definition!r}"


def test_a_key_in_the_urls_path_reaches_no_error_and_no_log(add, caplog):
    with Recorder() as server, caplog.at_level(logging.DEBUG), pytest.raises(ConfigError) as refused:
        for _ in range(2):
            server.reply(404, f"Cannot POST /s/{TOKEN}/mcp".encode())
        add(url=f"{server.url}/s/{TOKEN}/mcp")
    assert "/s/[credential]/mcp" in str(refused.value) and "s3cret" not in caplog.text


def test_a_call_that_a_proxy_answers_with_503_may_have_run(add, client, url):
    class Proxy(httpx.Auth):
        def auth_flow(self, request):
            response = yield request
            response.status_code = 503 if b"tools/call" in request.content else response.status_code

    add("s", url=url, auth=Proxy())
    assert client.run("tools.s.add(1, 2)").tool_calls[0].status == "unknown"


def test_only_variables_that_hold_secrets_are_hidden_in_results(add, client):
    plain = {"GIT_AUTHOR_EMAIL": "someone@example.com", "SSH_KEY_PATH": "/keys/of/this/service", "DESIGN": "x" * 20}
    secret = {name: f"{TOKEN}-{place}" for place, name in enumerate(["GITHUB_TOKEN", "apiKey", "PGPASSWORD"])}
    add(env=plain | secret)
    seen = client.run("tools['plain.surroundings']()['env']").value
    assert {name: seen[name] for name in plain | secret} == plain | dict.fromkeys(secret, "[credential]")


def test_credentials_follow_a_redirect_only_on_their_own_host(add, client, url):
    add("s", url=f"{url}/", headers=bearer("ann"))
    assert client.run("tools.s.me()[0]").value == "ann"
    with Recorder() as moved, Recorder() as other, pytest.raises(ConfigError, match=r"(?i)redirect"):
        for _ in range(2):
            moved.reply(307, Location=other.url)
        add(url=moved.url, headers={"X-Key": TOKEN})
    assert other.requests == []


def test_a_response_has_a_bound(add, client, url):
    add("s", url=url, headers=lambda size: {"Authorization": "x" * (size or 1)}, max_response_bytes=10_000)
    assert "larger than 10,000 bytes (max_response_bytes)" in client.run("tools.s.quote(False)", context=9000).text
    assert client.run("tools.s.add(1, 2)", context=9000).value == 3
