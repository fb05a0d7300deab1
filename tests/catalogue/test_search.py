import enum
import gc
import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from codemode import ComponentRegistry, ConfigError
from codemode.catalogue import keywords
from codemode.catalogue.search import search, search_text
from codemode.registry.near import near_names

MODEL = "Xenova/all-MiniLM-L6-v2"
TOOLS = {
    "get_weather": ("The forecast for a city.", {}),
    "git.listBranches": ("", {}),
    "parseHTTPHeader": ("Used by GitHub.", {}),
    "send-invoice": ("Bills a customer.", {"dueDate": {"description": "The deadline"}}),
    "archive": ("Stores an old invoice.", {"method": {"enum": ["freeze_cold"]}}),
    "tickets": ("查询12306火车票的余票信息", {}),
    "menu": ("Le café du jour, и меню", {}),
    "get_me": ("Who am I?", {}),
}


def make_catalogue():
    registry = ComponentRegistry()
    for name, (description, properties) in TOOLS.items():
        registry.register_tool(name, lambda **arguments: arguments, description, {"properties": properties})
    return registry


@pytest.fixture
def registry():
    return make_catalogue()


def names(view, query, limit=10, model=None):
    return [spec.name for spec in search(view.view, query, limit, model)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("forecasting cities", ["get_weather"]),
        ("branch", ["git.listBranches"]),
        ("http", ["parseHTTPHeader"]),
        ("github", ["parseHTTPHeader"]),
        ("due date", ["send-invoice"]),
        ("deadlines", ["send-invoice"]),
        ("freeze", ["archive"]),
        ("invoice", ["send-invoice", "archive"]),
        ("我想买火车票", ["tickets"]),
        ("票", ["tickets"]),
        ("12306", ["tickets"]),
        ("CAFE", ["menu"]),
        ("МЕНЮ", ["menu"]),
        ("what is the forecast for a trip", ["get_weather"]),
        ("who am I", ["get_me"]),
        ("weath", ["get_weather"]),
        ("get_me", ["get_me", "get_weather"]),
        ('name: NEAR(forecast* -"', ["get_weather"]),
        ("forecast NOT city", ["get_weather"]),
        ("forecast " * 100_000, ["get_weather"]),
        ("archive, menu", ["archive", "menu"]),
        ("menu archive", ["menu", "archive"]),
        ("use `menu` and git.listBranches.", ["menu", "git.listBranches", "parseHTTPHeader"]),
        ("retrieve", ["get_me", "get_weather"]),
        ("zebra", []),
        ("", []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_query_finds(registry, query, expected):
    assert names(registry, query) == expected


def test_named_tools_come_first_in_their_order_and_plain_words_are_not_names(registry):
    assert names(registry, "forecast for a city: send-invoice then get_me")[:3] == [
        "send-invoice",
        "get_me",
        "get_weather",
    ]
    assert names(registry, "weather forecast for the city on the menu")[0] == "get_weather"


def test_weak_matches_do_not_fill_the_limit(registry):
    for thing in ("user", "order", "stock", "price", "route"):
        registry.register_tool(f"get_{thing}", print, f"Get one {thing}.", {})
    assert names(registry, "get weather") == ["get_weather"]


def test_the_parameters_of_functions_and_models_are_searched_without_making_their_schemas(registry):
    class Shade(enum.Enum):
        DARK = "charcoal"

    class Order(BaseModel):
        sku: str = Field(description="The barcode")

    def paint(
        wallName: Annotated[str, Field(description="Plaster")], shade: Shade, finish: Literal["gloss"] | None
    ): ...

    registry.register(paint)
    registry.register_tool("buy", lambda **order: None, input_schema=Order)
    assert [names(registry, word) for word in ("wall", "plaster", "charcoal", "gloss")] == [["paint"]] * 4
    assert names(registry, "barcode") == names(registry, "sku") == ["buy"]
    assert "parameters" not in vars(registry.view.spec("paint"))


def test_a_script_gets_entries_with_signatures(client):
    found = client.run("tools['__search__'].run(query='invoice', limit=1)").value
    listed = {entry["name"]: entry for entry in client.run("tools['__list__'].run()").value["tools"]}
    assert (found["count"], found["query"]) == (1, "invoice")
    assert found["matches"][0].pop("signature").startswith('# tools["send-invoice"]\ndef _(\n    dueDate: Any')
    assert found["matches"] == [listed["send-invoice"]]
    assert listed.keys() == TOOLS.keys()
    assert client.run("tools['__search__']('invoice', 10**30)['count']").value == 2
    assert "limit must be 0 or more" in client.run("tools['__search__']('invoice', -1)").error.message


def test_the_meta_tools_show_nothing_hidden(client):
    def run(code):
        return client.run(code, tool_filter=["archive"])

    assert run("[m['name'] for m in tools['__search__']('send-invoice', 1)['matches']]").value == ["archive"]
    assert run("list(tools)").value == ["archive"]
    assert "no tool 'get_me'" in run("tools['__schema__']('get_me')").error.message


CATALOGUE = make_catalogue()
pieces = st.sampled_from([*TOOLS, *'"*^:(){}+-\0 \ud800\u0301', "OR", "NOT", "NEAR", "invoice", "火车"]) | st.text(
    max_size=3
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(pieces, max_size=8).map("".join), st.sets(st.sampled_from(list(TOOLS))))
def test_any_query_is_text_and_finds_only_what_is_visible(query, visible):
    assert set(names(CATALOGUE.scoped(visible), query)) <= visible


def test_the_index_follows_changes_and_reads_each_tool_once(registry, monkeypatch):
    read, columns = [], keywords._columns
    monkeypatch.setattr(keywords, "_columns", lambda spec: read.append(spec.name) or columns(spec))
    view = registry.scoped(["get_weather", "later"])
    assert names(registry, "forecast") == names(view, "forecast") == ["get_weather"]
    registry.register_tool("later", print, "A forecast.")
    registry.register_tool("get_weather", print, "Rain.", overwrite=True)
    assert names(view, "forecast") == ["later"]
    assert names(registry, "rain") == ["get_weather"]
    assert sorted(read) == sorted([*TOOLS, "later", "get_weather"])


def test_a_long_query_over_many_tools_misses_nothing(registry):
    for number in range(3000):
        registry.register_tool(f"filler{number}", print, "common", {})
    query = "common forecast branch deadline freeze github"
    rare = {"get_weather", "git.listBranches", "send-invoice", "archive", "parseHTTPHeader"}
    assert set(names(registry, query, 5)) == rare
    assert set(names(registry, query, 20)) == rare  # A word that all the others have is no match beside these.
    assert len(names(registry.scoped(set(registry.list_tools()) - rare), query, 5)) == 5


def test_threads_search_while_tools_are_added(registry):
    def add_and_find(number):
        registry.register_tool(f"tool{number}", print, f"word{number}x", {})
        return names(registry.scoped([f"tool{number}"]) if number % 2 else registry, f"word{number}x")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(add_and_find, range(200))) == [[f"tool{number}"] for number in range(200)]


def test_the_index_does_not_keep_a_registry_alive():
    registry = make_catalogue()
    registry.register_tool("own", registry.list_tools)
    assert names(registry, "own") == ["own"]
    shelf = weakref.ref(registry._shelf)
    del registry
    gc.collect()
    assert shelf() is None


def test_search_text_gives_whole_stubs_within_the_budget(connect, registry):
    registry.register_tool("invoice_notes", print, "invoice " + "long " * 200, {})
    text = search_text(registry.view, connect(max_text_length=300).config, "send-invoice, invoice_notes")
    assert text.startswith('# tools["send-invoice"]')
    assert "'invoice_notes'" in text.splitlines()[-1]
    assert len(text) <= 300
    assert search_text(registry.view.scoped(["get_me"]), connect().config, "invoice").startswith("No tool matches")


@pytest.mark.parametrize("filler", [0, 10_000])
def test_near_names_are_found_among_any_number(filler):
    known = [*TOOLS, *(f"get_item_{number}" for number in range(filler))]
    assert near_names("get_wether", known)[0] == "get_weather"
    assert near_names("send_invoice", known) == ["send-invoice"]
    assert near_names("list_branches", known) == ["git.listBranches"]
    assert near_names("zzz", known) == []


@pytest.fixture(scope="session")
def model_files():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return [hub.hf_hub_download(MODEL, name) for name in ("onnx/model.onnx", "tokenizer.json")]
    except OSError as error:
        pytest.skip(f"{MODEL} can't be downloaded: {error}")


@pytest.mark.usefixtures("model_files")
def test_embeddings_find_a_tool_that_shares_no_word(connect, registry):
    script = "[m['name'] for m in tools['__search__']('will it rain tomorrow', 1)['matches']]"
    assert connect().run(script).value == []
    assert connect(embedding_model=MODEL).run(script).value == ["get_weather"]
    assert names(registry.scoped(["archive"]), "rain \ud800", model=MODEL) == ["archive"]
    assert names(registry.scoped([]), "rain", model=MODEL) == []


def test_a_model_may_be_a_folder(registry, model_files, tmp_path):
    for file in model_files:
        shutil.copy(file, tmp_path)
    assert names(registry, "will it rain tomorrow", 1, str(tmp_path)) == ["get_weather"]


@pytest.mark.parametrize("folder", [".", "./absent"])
def test_a_model_that_cannot_be_loaded_is_an_error(registry, folder):
    with pytest.raises(ConfigError, match=r"embedding_model .* can't be loaded"):
        search(registry.view, "rain", 1, folder)


FORKING = """
import os, signal, sys, threading
from codemode import ComponentRegistry
from codemode.catalogue.search import search

registry, model, done = ComponentRegistry(), sys.argv[1], threading.Event()
registry.register_tool("weather", print, "The forecast.", {})
search(registry.view, "forecast", 1, model)

def churn():
    while not done.wait(0.001):
        registry.register_tool("other", print, "Churn.", {}, overwrite=True)
        search(registry.view, "churn", 1, model)

threading.Thread(target=churn).start()
statuses = []
for _ in range(10):
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(search(registry.view, "forecast", 1, model)[0].name != "weather")
    statuses.append(os.waitpid(child, 0)[1])
done.set()
print(set(statuses))
"""


@pytest.mark.parametrize("model", ["", MODEL])
def test_a_child_forked_during_a_search_can_search(request, tmp_path, model):
    for file in request.getfixturevalue("model_files") if model else ():
        shutil.copy(file, tmp_path)
    ran = subprocess.run([sys.executable, "-c", FORKING, model and "."], capture_output=True, text=True, timeout=100)
    assert ran.stdout == "{0}\n", ran.stderr


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['onnxruntime'] = None; import codemode.catalogue.embeddings"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs onnxruntime; install Codemode with its `embeddings` extra" in ran.stderr
