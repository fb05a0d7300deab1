"""Documents as they come: their forms, their references and their faults."""

import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from support.http_servers import Recorder
from support.openapi import STRING, body, document, one, parameter, ref

from codemode import Codemode, ComponentAlreadyExistsError, ConfigError
from codemode.cli import main
from codemode.client import describe
from codemode.sources.openapi import parsing

SHOP = document(
    {
        "/users/{id}": {"get": {}, "head": {}, "delete": {"operationId": "removeUser", "tags": ["admin"]}},
        "/orders": {
            "get": {"operationId": "listOrders", "summary": "Find purchases.", "tags": ["orders"]},
            "post": {"operationId": "addOrder", "tags": ["orders"]},
        },
    }
)
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))


def names(registry, where=lambda spec: True):
    return [spec.name.removeprefix("api.") for spec in registry.view.specs() if where(spec)]


def test_operations_are_named_and_marked(add, registry):
    api = add(SHOP)
    assert names(registry) == ["addOrder", "get_users_id", "head_users_id", "listOrders", "removeUser"]
    assert names(registry, lambda spec: spec.read_only) == ["get_users_id", "head_users_id", "listOrders"]
    assert names(registry, lambda spec: spec.idempotent) == ["removeUser"]
    assert api.tools == registry.list_tools() and add(SHOP) is api
    with pytest.raises(ComponentAlreadyExistsError, match="different API"):
        add(SHOP, retries=0)
    api.close()
    assert registry.list_tools() == []


@pytest.mark.parametrize(
    ("options", "offered", "guarded"),
    [
        ({"include": ["orders"], "requires_approval": "writes"}, ["addOrder", "listOrders"], ["addOrder"]),
        ({"include": "*[uU]ser*", "exclude": ["admin", "head*"], "requires_approval": True}, ["get_users_id"], None),
        (
            {"exclude": ["*_*"], "requires_approval": ["admin"]},
            ["addOrder", "listOrders", "removeUser"],
            ["removeUser"],
        ),
    ],
)
def test_patterns_choose_operations_by_id_and_tag(add, registry, options, offered, guarded):
    add(SHOP, **options)
    assert names(registry) == offered
    assert names(registry, lambda spec: spec.requires_approval) == (guarded or offered)


def test_an_id_that_is_used_twice_loses_no_operation_and_no_guard(add, registry):
    add(document({path: {"post": {"operationId": "pay"}} for path in ("/a", "/b")}), requires_approval=["pay"])
    assert names(registry, lambda spec: spec.requires_approval) == ["pay", "post_b"]


def test_search_the_precheck_filters_and_approvals_treat_them_as_any_tools(add, client, server):
    add(SHOP, requires_approval="writes")
    found = client.run("tools['__search__'](query='find a purchase', limit=1)['matches'][0]").value
    assert found["name"] == "api.listOrders" and "GET /orders" in found["signature"]
    assert client.run("tools.api.listOrders()\ntools.api.get_users_id(idd=1)").status == "rejected"
    assert not client.run("tools.api.listOrders()", tool_filter=["api.addOrder"]).success
    paused = client.run("tools.api.listOrders()\ntools.api.removeUser(7)")
    assert [request.method for request in server.requests] == ["GET"]
    assert client.resume(paused.continuation, approve=[paused.pending[0].id]).success
    assert [(request.method, request.target) for request in server.requests][1:] == [("DELETE", "/users/7")]


def test_a_search_reads_tags_and_parameters(add, client):
    weigh = {"operationId": "a", "parameters": [parameter("carrier", description="Who delivers the parcel.")]}
    add(document({"/a": {"get": weigh}, "/b": {"get": {"operationId": "b", "tags": ["billing"]}}}))
    code = "[[m['name'] for m in tools['__search__'](query=q)['matches']] for q in ('carrier', 'parcel', 'billing')]"
    assert client.run(code).value == [["api.a"], ["api.a"], ["api.b"]]


def test_parameters_that_many_operations_share_do_not_drown_their_names(add, client):
    paging = [parameter(f"page{number}", description="Where the next page begins. " * 9) for number in range(4)]
    paths = {f"/{noun}": {"get": {"operationId": f"list_{noun}", "parameters": paging}} for noun in "uvwxyz"}
    add(document(paths | {"/page": {"get": {"operationId": "read_page"}}}))
    found = client.run("tools['__search__'](query='next page')['matches']").value
    assert [match["name"] for match in found] == ["api.read_page"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "dump"), [("api.json", json.dumps), ("api.yml", yaml.safe_dump)])
def test_a_file_works_as_it_was_saved(add, name, dump, encoding):
    Path(name).write_bytes(dump(SHOP, indent=2).replace("\n", "\r\n").encode(encoding))
    assert len(add(name).tools) == 5


def test_yaml_is_read_as_openapi_asks():
    text = """
    base: &base {a: 1, b: 2}
    merged: {b: 3, <<: *base}
    200: [no, on, 2030-05-01, 12:30, 007, =, "1", 1, -1.5e3, true, null]
    """
    words = ["no", "on", "2030-05-01", "12:30", "007", "=", "1", 1, -1500.0, True, None]
    assert parsing.parse(text.encode(), "a") == {"base": {"a": 1, "b": 2}, "merged": {"a": 1, "b": 3}, "200": words}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.yaml", BOMB, "aliases stand for more than"),
        ("a.yaml", "a: " + "[" * 100_000, "nest"),
        ("a.json", "[" * 100_000, "nested more than"),
        ("a.yaml", "a: &a [*a]", "no complete anchor"),
        ("a.yaml", "a:\n\tb: 1", "line 2.*a tab"),
        ("a.yaml", "a:\xa01\nb: 2", "a no-break space"),
        ("a.yaml", "a: 1\na: 2", "line 2: 'a' is set twice"),
        ("a.yaml", "a: 1\n---\nb: 2", "2 documents"),
        ("a.json", '{"openapi": "3.1.0",}', "trailing comma"),
        ("a.yaml", "swagger: '2.0'", "Swagger 2.0.*swagger2openapi"),
        ("a.yaml", "openapi: 4.0.0", "OpenAPI 4.0.0"),
        ("a.yaml", "<html>Log in</html>", "isn't OpenAPI"),
        ("a.yaml", "openapi: 3.1.0", "no `paths`"),
    ],
    ids=lambda value: value[:20],
)
def test_a_document_that_cannot_be_used_is_refused_with_the_cause(add, name, content, cause):
    Path(name).write_text(content)
    with pytest.raises(ConfigError, match=f"API 'api'.*{cause}"):
        add(name)


def test_a_document_past_the_stated_size_or_a_dict_without_end_is_refused(add):
    with open("large.json", "wb") as file:
        file.truncate(parsing.MAX_BYTES + 1)
    with pytest.raises(ConfigError, match="100 MiB"):
        add("large.json")
    with pytest.raises(ConfigError, match="holds itself"):
        add(yaml.safe_load("a: &a [*a]"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_url": None}, "set base_url"),
        ({"base_url": "localhost:8000"}, "http://"),
        ({"exclude": ["admn"]}, "'admn'.*did you mean 'admin'"),
        ({"requires_approval": "write"}, "did you mean 'writes'"),
        ({"include": [None]}, "lists patterns"),
        ({"auth": "token"}, "a token goes in headers"),
        ({"headers": {"A": "b\nC: d"}}, "on one line"),
    ],
)
def test_a_faulty_option_is_refused_with_its_cause(add, registry, options, cause):
    with pytest.raises(ConfigError, match=cause):
        add(SHOP, **options)
    assert registry.list_tools() == []


def test_references_reach_the_files_beside_the_document_and_nothing_else(add, call, server):
    Path("docs/parts").mkdir(parents=True)
    Path("docs/parts/book list.yaml").write_text("type: array\nitems: {$ref: '../main.json#/components/schemas/Title'}")
    Path("outside.json").write_text("{}")
    Path("docs/link.json").symlink_to("../outside.json")
    targets = {
        "good": "parts/book%20list.yaml",
        "url": f"{server.url}/schema.json",
        "outside": "../outside.json",
        "link": "link.json",
        "absent": "#/components/schemas/Absent",
        "indirect": "#/components/schemas/Tainted",
    }
    paths = {
        f"/{name}": {"post": {"operationId": name, "requestBody": body({"$ref": to})}} for name, to in targets.items()
    }
    paths["/odd"] = {"get": {"operationId": "odd", "parameters": [{"in": "body"}]}, "put": None}
    paths["/loop"] = {"$ref": "#/paths/~1loop"}
    schemas = {"Title": STRING, "Tainted": {"properties": {"a": ref("Tainted"), "b": {"$ref": targets["url"]}}}}
    Path("docs/main.json").write_text(json.dumps(document(paths, schemas)))
    with pytest.warns(UserWarning) as warned:
        api = add("docs/main.json")
    assert api.tools == ["api.good"] and server.requests == []
    assert api.skipped.keys() == {"url", "outside", "link", "absent", "indirect", "odd", "put_odd", "/loop"}
    assert all(any(repr(name) in str(warning.message) for warning in warned) for name in api.skipped)
    assert "outside the document's folder" in api.skipped["link"]
    assert call("good", body=["a"]).success and not call("good", body=[1]).success


def test_a_document_at_a_url_gets_credentials_only_if_it_is_the_api_that_asks(add, call, server):
    contexts, key = [], {"X-Key": "mine"}
    server.reply(401)
    server.reply(200, one() | {"servers": [{"url": "v2"}]})
    with add(f"{server.url}/api/openapi.json", base_url=None, headers=lambda context: contexts.append(context) or key):
        call()
    assert [(r.target, r.headers["X-Key"]) for r in server.requests][::2] == [
        ("/api/openapi.json", None),
        ("/api/v2/things", "mine"),
    ]
    assert contexts == [None, None]
    with Recorder() as elsewhere, pytest.raises(ConfigError, match="HTTP 401"):
        elsewhere.reply(401)
        add(elsewhere.url, headers=key)
    assert [request.headers["X-Key"] for request in elsewhere.requests] == [None]


def test_a_signature_stays_short_where_every_type_leads_to_all_the_others(add, call, client):
    def linked(number):
        return {
            "type": "object",
            "properties": {f"to{step}": ref(f"T{(number * 8 + step) % 900}") for step in range(1, 9)}
            | {f"own{number}": STRING},
        }

    add(one("post", schemas={f"T{number}": linked(number) for number in range(900)}, requestBody=body(ref("T0"))))
    signature = client.run("tools['__search__'](query='op')['matches'][0]['signature']").value
    compile(signature, "<signature>", "exec")
    assert len(signature) < 10_000 and "class T0(" in signature and "See __schema__" in signature
    assert len(client.describe_tools()) < 60_000 and len(describe(client)) < 4000
    assert "body.to1.to2" in call(body={"to1": {"to2": 5}}).error.message


def configure(apis):
    Path("app").mkdir(exist_ok=True)
    Path("app/shop.json").write_text(json.dumps(one(parameters=[parameter("X-Key", "header", required=True)])))
    Path("app/.env").write_text("KEY=s3cret\n")
    Path("app/codemode.yaml").write_text(yaml.safe_dump({"apis": apis}))
    return "app/codemode.yaml"


def test_a_config_file_adds_its_apis_until_the_client_is_closed(registry, server):
    entry = {"document": "shop.json", "base_url": server.url, "headers": {"X-Key": "${KEY}"}}
    path = configure({"shop": entry, "off": {"document": "absent.json", "disabled": True}})
    with Codemode.from_config(path, registry) as client:
        assert "X-Key" not in client.describe_tools()
        registry.get_tool("shop.op")()
    assert server.requests[0].headers["X-Key"] == "s3cret" and registry.list_tools() == []
    checked = CliRunner(env={"GRPC_VERBOSITY": "NONE"}).invoke(main, ["validate", "--config", path])
    assert "1 operations, 0 skipped" in checked.output and "s3cret" not in checked.output


@pytest.mark.parametrize(
    ("apis", "cause"),
    [
        (["shop.json"], "APIs by name"),
        ({"shop": None}, "needs a document"),
        ({"shop": "absent.json"}, "can't read .*app/absent.json"),
        ({"shop": {"document": "shop.json", "requires_approval": None}}, "requires_approval has no value"),
        ({"shop": {"document": "shop.json", "excludes": ["op"]}}, "did you mean 'exclude'"),
        ({"shop": {"document": "shop.json", "base_url": "${NEVER_SET}"}}, "NEVER_SET isn't set"),
    ],
)
def test_a_faulty_block_is_refused_with_its_cause(apis, cause):
    with pytest.raises(ConfigError, match=cause):
        Codemode.from_config(configure(apis))
