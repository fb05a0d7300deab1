"""A real FastAPI app, from the document that it publishes."""

import asyncio
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated
from uuid import UUID

import pytest
from fastapi import Cookie, Depends, FastAPI, Form, Header, Query, UploadFile
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from mcp.types import ElicitResult
from pydantic import BaseModel, field_validator
from support.docs import blocks
from support.http_servers import running
from support.mcp_client import call as ask
from support.mcp_client import over_stdio

app = FastAPI(generate_unique_id_function=lambda route: route.name)
USERS = {"token-of-ann": "ann", "token-of-bob": "bob"}


class Folder(BaseModel):
    name: str
    children: list["Folder"] = []

    @field_validator("name")
    @classmethod
    def not_taken(cls, name):
        assert name != "taken", "that name is taken"
        return name


@app.get("/shelves/{shelf}/books/{book}")
async def find(
    shelf: int,
    book: UUID,
    tags: Annotated[list[str], Query()],
    since: date,
    x_trace: Annotated[str, Header()],
    theme: Annotated[str, Cookie()],
    lent: bool = False,
    price: float | None = None,
):
    return [shelf, book, tags, since, x_trace, theme, lent, price]


@app.post("/folders")
async def save(folder: Folder) -> Folder:
    return folder


@app.post("/login")
async def sign_in(user: Annotated[str, Form()], roles: Annotated[list[int], Form()]):
    return [user, roles]


@app.post("/files")
async def upload(
    cover: UploadFile, pages: list[UploadFile], note: Annotated[str, Form()], back: UploadFile | None = None
):
    files = filter(None, [cover, *pages, back])
    return [note, *[[file.filename, file.content_type, (await file.read()).hex()] for file in files]]


@app.get("/me")
async def me(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    await asyncio.sleep(0.01)
    return USERS[bearer.credentials]


@pytest.fixture(scope="module")
def origin():
    with running(app) as origin:
        yield origin


@pytest.fixture(autouse=True)
def api(registry, origin):
    def headers(user):
        return {"Authorization": f"Bearer {user.token}"} if user else {}

    with registry.add_openapi("api", f"{origin}/openapi.json", headers=headers):
        yield


def test_every_kind_of_parameter_arrives(call):
    book, day = UUID(int=7), date(2030, 5, 1)
    given = {"shelf": 3, "book": book, "tags": ["a,b", "é &"], "since": day, "x-trace": "t 1", "theme": "dark"}
    result = call("find", **given, lent=True, price=None)
    assert result.value == [3, str(book), ["a,b", "é &"], "2030-05-01", "t 1", "dark", True, None], result.text


def test_a_form_arrives(call):
    assert call("sign_in", body={"user": "é+ &", "roles": [1, 2]}).value == ["é+ &", [1, 2]]


def test_files_arrive_with_their_names_and_types(call, client):
    cover = {"content": b"\x89PNG\r\n", "filename": "ż.png"}
    result = call("upload", body={"cover": cover, "pages": [b"\xff", "é"], "note": "new", "back": b"\0"})
    unnamed = [
        [name, "application/octet-stream", data] for name, data in (("pages", "ff"), ("pages", "c3a9"), ("back", "00"))
    ]
    assert result.value == ["new", ["ż.png", "image/png", "89504e470d0a"], *unnamed], result.text
    assert "cover: bytes | Upload" in client.describe_tools(["api.upload"])


def test_a_recursive_model_goes_there_and_back(call, client):
    tree = {"name": "a", "children": [{"name": "b", "children": [{"name": "c", "children": []}]}]}
    assert call("save", body=tree).value == tree
    assert "body.children.0.name" in call("save", body={"name": "a", "children": [{"name": 1}]}).error.message
    compile(stubs := client.describe_tools(["api.save"]), "<stubs>", "exec")
    assert ") -> " in stubs and "Folder" in stubs


def test_a_422_raises_with_its_status_and_body(client):
    code = "try:\n    tools.api.save(body={'name': 'taken'})\nexcept ToolError as error:\n    result = str(error)"
    result = client.run(code)
    assert "HTTP 422" in result.value and "that name is taken" in result.value
    assert result.tool_calls[0].status == "error"


def test_a_hundred_concurrent_runs_each_carry_their_own_users_token(client):
    async def crowd():
        users = [SimpleNamespace(token=token) for token in USERS] * 50
        return await asyncio.gather(*(client.run_async("tools.api.me()", context=user) for user in users))

    assert [result.value for result in asyncio.run(crowd())] == ["ann", "bob"] * 50


def test_the_snippet_in_the_docs_runs(origin):
    (snippet,) = blocks("openapi.md", "py")
    exec(snippet, names := {"shop_url": origin, "user": SimpleNamespace(token="token-of-ann")})
    assert names["result"].value == "ann"


def test_the_readmes_five_lines_put_the_api_behind_an_mcp_client(origin, monkeypatch):
    (lines,) = [block for block in blocks("README.md", "yaml") if block.startswith("apis:")]
    Path("codemode.yaml").write_text(lines.replace("https://shop.example.com", origin))
    monkeypatch.setenv("SHOP_TOKEN", "token-of-bob")
    questions = []

    async def user(context, params):
        questions.append(params.message)
        return ElicitResult(action="accept", content={"approve": True})

    async def talk():
        async with over_stdio(elicitation_callback=user) as session:
            found = await ask(session, "search_tools", query="save a folder", limit=1)
            return found, await ask(session, "execute", code="tools.shop.save(body={'name': tools.shop.me()})['name']")

    found, answer = asyncio.run(talk())
    assert lines.count("\n") == 5 and "shop.save" in found["text"] and answer["text"] == '"bob"'
    assert len(questions) == 1 and "shop.save" in questions[0] and "shop.me" not in questions[0]
