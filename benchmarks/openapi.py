"""Measure the import of large OpenAPI documents: python benchmarks/openapi.py [DOCUMENT ...]

With no arguments it generates its documents. Each is imported in a new process, so the libraries load each time.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from codemode import Codemode, ComponentRegistry, ConfigError
from codemode.catalogue.search import search
from codemode.catalogue.stubs import signature
from codemode.client import describe

NOUNS = ["order", "invoice", "customer", "parcel", "refund", "ledger", "coupon", "warehouse", "ticket", "payout"]
WORDS = [*NOUNS, "the", "of", "a", "which", "is", "when", "each", "open", "latest", "amount", "date", "owner"]
ROUTES = [("list", "get", ""), ("create", "post", ""), ("read", "get", "/{id}"), ("update", "put", "/{id}")]


def generated(operations):
    """About 5 kB for each operation, mostly in schemas. Each refers to three others, so all lead to all."""
    chance, kinds = random.Random(0), operations // len(ROUTES)

    def prose(words):
        return " ".join(chance.choices(WORDS, k=words)).capitalize() + "."

    def content(schema):
        return {"description": prose(5), "content": {"application/json": {"schema": schema}}}

    def reference(kind):
        return {"$ref": f"#/components/schemas/Kind{kind}"}

    def field():
        return {"type": chance.choice(["string", "integer", "boolean"]), "nullable": True, "description": prose(13)}

    paths, schemas = {}, {}
    for kind in range(kinds):
        links = {f"link_{number}": reference(chance.randrange(kinds)) for number in range(3)}
        fields = {f"{chance.choice(NOUNS)}_{number}": field() for number in range(95)}
        schemas[f"Kind{kind}"] = {"type": "object", "properties": fields | links}
        noun = f"{NOUNS[kind % len(NOUNS)]}_{kind}"
        for verb, method, ending in ROUTES:
            paths.setdefault(f"/{noun}{ending}", {})[method] = {
                "operationId": f"{verb}_{noun}",
                "description": prose(50),
                "parameters": [{"name": name, "in": "query", "schema": field()} for name in NOUNS[:6]],
                "responses": {"200": content(reference(kind)), "404": content({"type": "object"})},
            } | ({} if method == "get" else {"requestBody": content(reference(kind))})
    return {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}}


def write_documents(folder):
    for operations in (1_000, 10_000):
        document = generated(operations)
        (path := folder / f"{operations}.json").write_text(json.dumps(document))
        yield path
        (path := folder / f"{operations}.yaml").write_text(yaml.dump(document, Dumper=yaml.CSafeDumper, width=1000))
        yield path
    levels = (f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 9}]\n" for level in range(30))
    (path := folder / "alias-bomb.yaml").write_text("a0: &a0 [x]\n" + "".join(levels))
    yield path
    with (path := folder / "too-large.json").open("wb") as file:
        file.truncate(101 << 20)
    yield path


def peak_megabytes():
    """Not ru_maxrss, which a process inherits from its parent."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def measure(path):
    """Times are CPU time, which other work on the machine disturbs less. Nothing here waits."""
    registry, began = ComponentRegistry(), time.process_time()
    print(f"{path.name}, {path.stat().st_size / 1e6:.1f} MB:", end=" ")
    try:
        api = registry.add_openapi("api", path, base_url="https://example.com")
    except ConfigError:
        print(f"refused in {time.process_time() - began:.2f} s, with {peak_megabytes():.0f} MB")
        return
    print(f"{len(api.tools):,} operations in {time.process_time() - began:.2f} s, {peak_megabytes():.0f} MB;", end=" ")
    began = time.process_time()
    prompt = describe(Codemode(registry))
    found = [signature(spec) for spec in search(registry.view, "create an invoice")]
    print(
        f"a prompt of {len(prompt):,} characters and the first search in {time.process_time() - began:.2f} s,", end=" "
    )
    print(f"{peak_megabytes():.0f} MB; longest signature {max(map(len, found), default=0):,}")


def main():
    if len(sys.argv) == 2:
        measure(Path(sys.argv[1]))
        return
    with tempfile.TemporaryDirectory() as folder:
        for path in sys.argv[1:] or write_documents(Path(folder)):
            subprocess.run([sys.executable, __file__, path], check=True)


if __name__ == "__main__":
    main()
