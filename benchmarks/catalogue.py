"""Measure the catalogue on real tools: python benchmarks/catalogue.py DATA_FOLDER

The folder holds github-mcp-tools.json, livemcp-tools.json and livemcp-queries.json; docs/catalogue.md describes them.
"""

import argparse
import json
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import mean, median, quantiles
from typing import Literal

from codemode import ClientConfig, Codemode, ComponentRegistry
from codemode.catalogue.search import search
from codemode.catalogue.stubs import signature
from codemode.client import describe
from codemode.precheck.check import Precheck

MANY = 10_000


def full_name(tool):
    return f"{tool['server']}.{tool['name']}" if "server" in tool else tool["name"]


def registry_of(tools):
    registry = ComponentRegistry()
    for tool in tools:
        schemas = tool["inputSchema"], tool.get("outputSchema")
        registry.register_tool(full_name(tool), lambda **arguments: arguments, tool["description"], *schemas)
    return registry


def functions_registry():
    registry = ComponentRegistry()
    for number in range(MANY):

        def find_orders(customer_id: int, state: Literal["open", "paid"] = "open", tags: list[str] | None = None):
            """List the orders of one customer, the newest first."""

        registry.register_tool(f"find_orders_{number}", find_orders)
    return registry


def milliseconds(function, *arguments):
    """CPU time, which other work on the machine disturbs less. Nothing measured here waits."""
    began = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - began)


def check_stubs(tools):
    client = Codemode(registry_of(tools))
    names = client.registry.list_tools()
    for selection in [names, *([name] for name in names)]:
        compile(client.describe_tools(selection), "<stubs>", "exec")
    print(f"{len(names)} of {len(tools)} tools registered; their stubs compile, together and each alone")


def measure_recall(tools, tasks, model):
    """The labels name no server, so a tool of that name on any server counts."""
    registry, labels = registry_of(tools), {full_name(tool): tool["name"] for tool in tools}
    first = milliseconds(search, registry.view, "first", 10, model)
    recalls = []
    for task in tasks:
        found = {labels[spec.name] for spec in search(registry.view, task["query"], 10, model)}
        recalls.append(len(found & set(task["tools"])) / len(set(task["tools"])))
    later = median(milliseconds(search, registry.view, task["query"], 10, model) for task in tasks)
    print(f"Recall at 10, {model or 'words alone'}: {mean(recalls):.3f}", end=" ")
    print(f"(tuning half {mean(recalls[::2]):.3f}, held-out half {mean(recalls[1::2]):.3f})", end=" ")
    print(f"({len(tasks)} tasks, {len(tools)} tools; first search {first:,.0f} ms, then median {later:.1f} ms)")


def measure_speed(tools, tasks):
    copies = enumerate(islice(cycle(tools), MANY))
    many = [tool | {"server": f"{tool.get('server', 'github')}{place // len(tools)}"} for place, tool in copies]
    registry = registry_of(many)

    def answer(query):
        return [signature(spec) for spec in search(registry.view, query)]

    print(f"{len(registry.list_tools()):,} tools: the first search takes {milliseconds(answer, 'first'):,.0f} ms")
    functions = functions_registry().view
    print(f"  over as many Python functions: {milliseconds(search, functions, 'first'):,.0f} ms")
    short = [" ".join(task["tools"][0].replace("-", "_").split("_")) for task in tasks]
    for kind, queries in {"a few words": short, "a whole task": [task["query"] for task in tasks]}.items():
        times = [min(milliseconds(answer, query) for _ in range(3)) for query in queries]
        print(f"  search for {kind}: median {median(times):.1f} ms, 95% {quantiles(times, n=20)[-1]:.1f} ms,", end=" ")
        print(f"slowest {max(times):.1f} ms")

    scripts = {
        "no tools": "print(sum(range(1000)))",
        "a correct call": "tools['github0.list_branches'](owner='a', repo='b')",
        "a misspelt name": "tools['github0.list_brnches'](owner='a', repo='b')",
    }
    for kind, code in scripts.items():
        took = median(milliseconds(Precheck().find_problem, code, registry.view) for _ in range(25))
        print(f"  check before the run, {kind}: {took:.3f} ms")
    print(f"  description in search mode: {len(describe(Codemode(registry))):,} characters")


def measure_prompts(tools):
    registry = registry_of(tools)
    definitions = [{key: tool[key] for key in ("name", "description", "inputSchema")} for tool in tools]
    searching = Codemode.from_client_config(ClientConfig(max_stub_length=0), registry)
    prompts = {
        "JSON Schema": json.dumps(definitions, ensure_ascii=False),
        "JSON Schema, without spaces": json.dumps(definitions, ensure_ascii=False, separators=(",", ":")),
        "stubs": searching.describe_tools(),
        "search mode, instructions included": describe(searching),
    }
    print(f"Prompt for the {len(tools)} GitHub tools")
    for kind, prompt in prompts.items():
        print(f"  {kind}: {len(prompt):,} characters")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="the embedding model; '' for none")
    arguments = parser.parse_args()
    github, live, tasks = (
        json.loads((arguments.data / f"{name}.json").read_bytes())
        for name in ("github-mcp-tools", "livemcp-tools", "livemcp-queries")
    )
    check_stubs(github + live)
    for model in dict.fromkeys(["", arguments.model]):
        measure_recall(live, tasks, model)
    measure_speed(github + live, tasks)
    measure_prompts(github)


if __name__ == "__main__":
    main()
