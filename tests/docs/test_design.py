"""What docs/architecture.md says of the host's source, beyond the layers that import-linter holds."""

import ast
import graphlib
import inspect
import tomllib

import grimp
from support.docs import ROOT

import codemode

SOURCES = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text()) for path in ROOT.glob("codemode/**/*.py")}


def test_there_is_no_import_circle():
    graph = grimp.build_graph("codemode", cache_dir=None)
    [layers, *_] = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    for forward in layers["ignored_imports"]:
        for found in graph.find_matching_direct_imports(forward):
            graph.remove_import(**found)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100


def private_names(tree):
    """Those that a module defines, and those that it takes from elsewhere."""
    defined, used = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                defined.add(name)
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name):
                defined.add(name)
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super"))):
                pass
            case ast.Attribute(attr=name) | ast.alias(name=name):
                used.add(name)
    return [{name for name in names if name.startswith("_") and not name.endswith("__")} for names in (defined, used)]


def test_no_module_uses_anothers_private_names():
    names = {path: private_names(tree) for path, tree in SOURCES.items()}
    ours = set().union(*(defined for defined, _ in names.values()))
    ours -= {"_replace", "_run"}  # These are also a named tuple's, and a CrewAI or LangChain tool's.
    assert {path: taken for path, (defined, used) in names.items() if (taken := used & ours - defined)} == {}


def test_there_is_one_bridge_between_sync_and_async():
    crossings = {"run_coroutine_threadsafe", "run_in_executor", "to_thread", "run_until_complete"}
    bridges = {
        path
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr in crossings
    }
    assert bridges == {"codemode/_util/threads.py"}


def test_every_public_name_has_a_docstring():
    public = {name: getattr(codemode, name) for name in codemode.__all__ if not name.startswith("_")}
    for name, owner in list(public.items()):
        for member, value in vars(owner).items() if inspect.isclass(owner) else ():
            if not member.startswith("_") and isinstance(value, property | classmethod | type(private_names)):
                public[f"{name}.{member}"] = value
    # A dataclass without one is given its signature.
    assert [name for name, value in public.items() if (value.__doc__ or f"{name}(").startswith(f"{name}(")] == []
