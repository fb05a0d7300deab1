"""What arrives at the server, byte for byte."""

import json
from datetime import date
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from support.openapi import STRING, body, document, one, parameter, ref

VALUES = ["blue", ["blue", "black"], {"R": 100, "G": 200}]
# The examples of the specification's table of styles.
STYLES = [
    ("path", "simple", False, ["blue", "blue,black", "R,100,G,200"]),
    ("path", "simple", True, ["blue", "blue,black", "R=100,G=200"]),
    ("path", "label", False, [".blue", ".blue,black", ".R,100,G,200"]),
    ("path", "label", True, [".blue", ".blue.black", ".R=100.G=200"]),
    ("path", "matrix", False, [";color=blue", ";color=blue,black", ";color=R,100,G,200"]),
    ("path", "matrix", True, [";color=blue", ";color=blue;color=black", ";R=100;G=200"]),
    ("query", "form", False, ["?color=blue", "?color=blue,black", "?color=R,100,G,200"]),
    ("query", "form", True, ["?color=blue", "?color=blue&color=black", "?R=100&G=200"]),
    ("query", "spaceDelimited", False, ["?color=blue", "?color=blue%20black", "?color=R%20100%20G%20200"]),
    ("query", "pipeDelimited", False, ["?color=blue", "?color=blue%7Cblack", "?color=R%7C100%7CG%7C200"]),
]


def test_each_style_is_written_as_the_specification_shows(add, registry, server):
    paths = {}
    for number, (place, style, explode, _) in enumerate(STYLES):
        color = parameter("color", place, style=style, explode=explode)
        paths[f"/{number}/" + "{color}" * (place == "path")] = {
            "get": {"operationId": number + 1, "parameters": [color]}
        }
    add(document(paths))
    for number in range(len(STYLES)):
        for value in VALUES:
            registry.get_tool(f"api.{number + 1}")(color=value)
    expected = [f"/{number}/{ending}" for number, row in enumerate(STYLES) for ending in row[3]]
    assert [request.target for request in server.requests] == expected


def test_a_list_and_a_deep_object_share_the_query(add, call, server):
    add(one(parameters=[parameter("genre", explode=False), parameter("year", style="deepObject", explode=True)]))
    call(genre=["crime", "poetry"], year={"min": 1990})
    assert unquote(urlsplit(server.requests[0].target).query) == "genre=crime,poetry&year[min]=1990"


def test_allow_reserved_spares_the_characters_that_cannot_end_a_value(add, call, server):
    add(one(parameters=[parameter("q", allowReserved=True)]))
    call(q="a/b:c,d&e=f#g+%2F")
    assert server.requests[0].target == "/things?q=a/b:c,d%26e%3Df%23g%2B%252F"


def test_values_stay_values_in_a_query_a_header_and_a_cookie(add, call, server):
    as_json = {"name": "filter", "in": "query", "content": {"application/json": {"schema": {"type": "object"}}}}
    places = [
        *map(parameter, ["q", "on", "day", "absent"]),
        as_json,
        parameter("X-Ids", "header"),
        parameter("c", "cookie"),
    ]
    add(one(parameters=places))
    given = {"q": "a&b=c #é", "on": True, "day": date(2030, 5, 1), "absent": None, "filter": {"a": [1]}}
    call(**given, **{"X-Ids": [1, 2], "c": "x; admin=1"})
    (request,) = server.requests
    query = {"q": "a&b=c #é", "on": "true", "day": "2030-05-01", "filter": '{"a":[1]}'}
    assert dict(parse_qsl(urlsplit(request.target).query)) == query
    assert (request.headers["X-Ids"], request.headers["Cookie"]) == ("1,2", "c=x%3B%20admin%3D1")


def test_a_body_keeps_apart_from_a_parameter_of_the_same_name(add, call, server):
    shelf = {"type": "object", "properties": {"code": STRING}}
    put = {"operationId": "put", "parameters": [parameter("code", "path")], "requestBody": body(shelf)}
    post = {"operationId": "post", "requestBody": body({"type": "array"})}
    add(document({"/shelves/{code}": {"put": put}, "/shelves": {"post": post}}))
    call("put", code="old", body={"code": "new"})
    call("post", body=[1, 2])
    assert [(r.target, r.body) for r in server.requests] == [
        ("/shelves/old", b'{"code":"new"}'),
        ("/shelves", b"[1,2]"),
    ]


def test_a_name_used_twice_gets_its_place_in_front(add, call, server):
    places = [parameter("id", "path"), parameter("id"), parameter("body"), parameter("self")]
    add(one("post", "/things/{id}", parameters=places, requestBody=body({})))
    assert call(path_id=1, query_id=2, query_body=3, body=4, self=5).success
    assert (server.requests[0].target, server.requests[0].body) == ("/things/1?id=2&body=3&self=5", b"4")


@pytest.fixture
def shelves(add):
    paths = ["/shelves", "/shelves/{code}", "/shelves/all", "/shelves/{code}/books", "/shelves/{code}:burn", "/admin"]
    add(document({path: {"delete": {}} for path in paths}), include="delete_shelves_code")


def test_a_path_value_that_would_reach_another_operation_is_refused(shelves, call, server):
    for code in ["../admin", "..", ".", "", "/", None, "a\\..\\b", "..;/admin", "all", "/all", "7/books", "7:burn", []]:
        assert "nothing ran" in call("delete_shelves_code", code=code).error.message, code
    assert server.requests == []


def test_any_other_path_value_stays_one_segment(shelves, call, server):
    for code in ["a/b?c", "%2e%2e", "é #", "a..b"]:
        call("delete_shelves_code", code=code)
    endings = [request.target.removeprefix("/shelves/") for request in server.requests]
    assert endings == ["a%2Fb%3Fc", "%252e%252e", "%C3%A9%20%23", "a..b"]


@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "a\n", "\0", "é"])
def test_a_header_value_that_is_not_one_plain_line_is_refused(add, call, server, value):
    add(one(parameters=[parameter("note", "header")]))
    assert "on one line; nothing ran" in call(note=value).error.message
    assert server.requests == []


def test_a_script_cannot_replace_what_the_host_sends(add, client, server):
    places = [parameter(name, "header") for name in ("X-User", "Host", "Authorization")]
    add(
        one(parameters=[*places, parameter("sid", "cookie", required=True), parameter("more")]),
        base_url=f"{server.url}/v1/?key=host",
        headers=lambda context: {"x-user": "host", "Cookie": "sid=host"},
    )
    assert client.run("tools['api.op'](**{'X-User': 'script', 'sid': 'script', 'more': {'key': 'script'}})").success
    (request,) = server.requests
    assert request.target == "/v1/things?key=host"
    assert (request.headers.get_all("X-User"), request.headers["Cookie"]) == (["host"], "sid=host")
    assert "Host" not in client.describe_tools() and "Authorization" not in client.describe_tools()


def test_a_form_follows_its_encoding(add, call, server):
    encoding = {"card": {"style": "deepObject", "explode": True}, "ids": {"explode": False}}
    add(one("post", requestBody=body({"type": "object"}, "application/x-www-form-urlencoded", encoding=encoding)))
    call(
        body={"a": "x&y", "tags": ["p", "q"], "ids": [1, 2], "meta": {"k": 1}, "card": {"rows": [{"n": 1}]}, "no": None}
    )
    fields = [
        ("a", "x&y"),
        ("tags", "p"),
        ("tags", "q"),
        ("ids", "1,2"),
        ("meta", '{"k":1}'),
        ("card[rows][0][n]", "1"),
    ]
    assert parse_qsl(server.requests[0].body.decode()) == fields


@pytest.mark.parametrize(
    ("media_type", "given", "sent"), [("image/png", b"\x89\xff", b"\x89\xff"), ("text/csv", "é,1", "é,1".encode())]
)
def test_any_other_body_is_sent_as_it_is(add, call, server, media_type, given, sent):
    add(one("put", requestBody=body({"type": "string", "format": "binary"}, media_type)))
    call(body=given)
    assert (server.requests[0].headers["Content-Type"], server.requests[0].body) == (media_type, sent)


def test_the_kind_of_patch_follows_the_body_or_is_chosen(add, call, server):
    kinds = [f"application/{kind}-patch+json" for kind in ("json", "merge", "strategic-merge")]
    add(one("patch", requestBody={"content": {kind: {"schema": {"type": "object"}} for kind in kinds}}))
    call(body=[{"op": "remove", "path": "/a"}])
    call(body={"a": None})
    call(body={"a": None}, content_type=kinds[2])
    assert [request.headers["Content-Type"] for request in server.requests] == kinds
    assert json.loads(server.requests[1].body) == {"a": None}


def test_the_nearest_server_is_used_unless_there_is_a_base_url(registry, server):
    def at(path):
        return {"servers": [{"url": server.url + "/{level}", "variables": {"level": {"default": path}}}]}

    paths = {"/a": {"get": {}}, "/b": {**at("path"), "get": {}, "put": at("operation")}}
    for base_url in (None, f"{server.url}/base"):
        with registry.add_openapi("api", document(paths, **at("root")), base_url) as api:
            for name in api.tools:
                registry.get_tool(name)()
    targets = ["/root/a", "/path/b", "/operation/b", "/base/a", "/base/b", "/base/b"]
    assert [request.target for request in server.requests] == targets


def test_a_schema_that_refers_to_itself_is_checked_all_the_way_down(add, call, client, server):
    tree = {"type": "object", "properties": {"size": {"type": "integer"}, "parts": {"items": ref("Tree")}}}
    add(one("post", schemas={"Tree": tree}, requestBody=body(ref("Tree"))))
    compile(client.describe_tools(), "<stubs>", "exec")
    assert "body.parts.0.parts.0.size" in call(body={"parts": [{"parts": [{"size": "big"}]}]}).error.message
    assert call(body={"parts": [{"parts": [{"size": 1}]}]}).success and len(server.requests) == 1


def test_nullable_takes_none_and_a_read_only_field_is_not_demanded(add, call, client):
    fields = {
        "id": ref("Id"),
        "note": {"type": "string", "nullable": True, "enum": ["a"]},
        "owner": {"allOf": [ref("Owner")], "nullable": True},
        "secret": {"type": "string", "writeOnly": True},
    }
    schemas = {
        "Id": {"type": "integer", "readOnly": True},
        "Owner": {"type": "object"},
        "Base": {"type": "object", "properties": fields, "required": ["id", "note"]},
        "Book": {"allOf": [ref("Base"), {"required": ["id", "owner"]}]},
    }
    add(one("post", schemas=schemas, requestBody=body(ref("Book")), responses={201: body(ref("Book"))}))
    assert call(body={"note": None, "owner": None}).success
    assert call(body={"note": None, "owner": None, "id": 1}).success
    assert "owner" in call(body={"note": None}).error.message
    request, response = client.describe_tools().split("class ")[1:]
    assert "secret" in request and " id:" not in request
    assert "secret" not in response and " id: int" in response


def test_slips_in_a_schema_cost_only_their_own_check(add, call):
    fields = {
        "price": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "multipleOf": 0.01, "required": True},
        "code": {"type": "String", "pattern": "(?<", "maxLength": "few", "example": {"$ref": "https://a.invalid/"}},
        "size": {"type": "integer", "maximum": float("inf")},
        "pet": {"oneOf": [{"type": "object"}, {"properties": {"name": STRING}}]},
    }
    add(one("post", requestBody=body({"properties": fields})))
    assert call(body={"price": 19.99, "code": "anything", "pet": {"name": "Rex"}}).success
    assert "body.price" in call(body={"price": 0}).error.message


def test_numbers_and_flags_in_quotes_mean_what_they_say(add, call, server):
    sizes = {"type": "array", "maxItems": "2", "items": {"type": "integer", "enum": ["1", "2"], "nullable": "yes"}}
    add(one(parameters=[parameter("size", schema=sizes, explode="true", required="true")]))
    assert call(size=[1, None]).success and server.requests[0].target == "/things?size=1&size="
    assert not call(size=[1, 2, 1]).success and not call().success
