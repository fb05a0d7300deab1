"""Tools as Python stubs, which are shorter than JSON Schema and show the form of a call."""

import inspect
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from codemode.catalogue import schemas
from codemode.catalogue.annotations import (
    IMPORTS,
    LIBRARIES,
    RESERVED,
    Annotator,
    Definitions,
    Field,
    with_alternatives,
)
from codemode.catalogue.literals import comment, docstring, is_name, quoted
from codemode.registry.tools import ToolSpec

_HEADER = '# Call each as tools["name"](...). A TypedDict is a plain dict; leave out what has a default.'
_ROOM_FOR_TYPES = 5000


@dataclass(frozen=True)
class _Stub:
    types: dict[str, str]
    imports: set[str]
    function: str


_rendered: dict[bool, WeakKeyDictionary[ToolSpec, _Stub]] = {False: WeakKeyDictionary(), True: WeakKeyDictionary()}


def render_stubs(specs: Iterable[ToolSpec], keep_frames: bool = False) -> str:
    """A module of stubs, by name. The same tools always give the same text."""
    return _module(list(_in_one_namespace(specs, keep_frames)))


def render_within(specs: Iterable[ToolSpec], limit: int, keep_frames: bool = False) -> str | None:
    """`render_stubs`, or None as soon as it is plain that they take more than `limit` characters."""
    stubs, length = [], 0
    for stub in _in_one_namespace(specs, keep_frames):
        stubs.append(stub)
        length += len(stub.function) + sum(map(len, stub.types.values()))
        if length > limit:
            return None
    return module if len(module := _module(stubs)) <= limit else None


def signature(spec: ToolSpec, keep_frames: bool = False) -> str:
    """One tool's stub with the types that it mentions: all that it takes to call it."""
    stub = _alone(spec, keep_frames)
    return "\n".join([*_nearest_types(stub), stub.function])


def _nearest_types(stub: _Stub) -> list[str]:
    """One type of a large API may lead to hundreds. Those that the function names come first, while there is room."""
    if sum(map(len, stub.types.values())) <= _ROOM_FOR_TYPES:
        return list(stub.types.values())
    shown: dict[str, str] = {}
    pending, room = deque([stub.function]), _ROOM_FOR_TYPES
    while pending:
        is_first = not shown
        for name in re.findall(r"\w+", re.sub(r'(?s)""".*|  # [^\n]*', "", pending.popleft())):
            if name in stub.types and name not in shown:
                source = stub.types[name]
                if len(source) > room:
                    source = re.sub(r"(?m)  # .*", "", source)
                if len(source) <= room or is_first:
                    room -= len(source)
                    pending.append(source)
                else:
                    source = f"{name} = Any  # See __schema__."
                shown[name] = source
    return [shown[name] for name in stub.types if name in shown]


def _module(stubs: list[_Stub]) -> str:
    if not stubs:
        return ""
    used = set[str]().union(*(stub.imports for stub in stubs))
    imported = {module: ", ".join(name for name in names if name in used) for module, names in IMPORTS.items()}
    imports = [f"from {module} import {names}" for module, names in imported.items() if names]
    head = "\n".join([_HEADER, *imports, *(f"import {library}" for library in LIBRARIES if library in used)])
    return "\n\n".join([head, *("\n".join([*stub.types.values(), stub.function]) for stub in stubs)]) + "\n"


def _in_one_namespace(specs: Iterable[ToolSpec], keep_frames: bool) -> Iterator[_Stub]:
    """A type that tools share is defined once. One that only shares a name gets another."""
    ordered = sorted(specs, key=lambda spec: spec.name)
    defined = {spec.name: "" for spec in ordered}
    for spec in ordered:
        stub = _alone(spec, keep_frames)
        if any(defined.get(name, source) != source for name, source in stub.types.items()):
            stub = _render(spec, Definitions(spec.name, defined, keep_frames))
        fresh = {name: source for name, source in stub.types.items() if name not in defined}
        defined |= fresh
        yield _Stub(fresh, stub.imports, stub.function)


def _alone(spec: ToolSpec, keep_frames: bool) -> _Stub:
    if (stub := _rendered[keep_frames].get(spec)) is None:
        stub = _rendered[keep_frames][spec] = _render(spec, Definitions(spec.name, {spec.name}, keep_frames))
    return stub


def _render(spec: ToolSpec, definitions: Definitions) -> _Stub:
    takes, gives = schemas.input_of(spec), schemas.output_of(spec)
    flat = schemas.flattened(takes, takes)
    annotator = Annotator(takes, definitions)
    fields = annotator.fields(with_alternatives(flat, takes))
    plain = [field for field in fields if is_name(field.name)]
    parameters = list(_parameters(plain, spec.parameters.positional if plain else ()))

    names, rest = {field.name for field in plain}, "kwargs"
    while rest in names:
        rest += "_"
    if odd := [field for field in fields if field.name not in names]:
        keys = definitions.typed_dict(odd, f"{spec.name}_keys")
        parameters.append(
            (f"**{rest}: {definitions.use('Unpack')}[{keys}]", f"Pass as **{{{quoted(odd[0].name)}: ...}}")
        )
    elif extra := flat.get("additionalProperties"):
        parameters.append((f"**{rest}: {annotator.annotation(extra, 'value')}", ""))

    returns = ""
    if gives:
        python = not isinstance(spec.options.output_schema, dict)
        result = Annotator(gives, definitions, is_result=True, python=python)
        returns = f" -> {result.annotation(gives, f'{spec.name}_result')}"

    if any(note for _, note in parameters):
        listed = "".join(f"\n    {source},{comment(note)}" for source, note in parameters) + "\n"
    else:
        listed = ", ".join(source for source, _ in parameters)
    # A made-up identifier would be called in place of the real name, and might be another tool's.
    bare = is_name(spec.name) and spec.name not in RESERVED and spec.name != "_"
    opening = f"def {spec.name}" if bare else f"# tools[{quoted(spec.name)}]\ndef _"
    about = f"{inspect.cleandoc(spec.description)}\n{_choice_of_arguments(flat, takes)}".strip()
    body = f"\n{docstring(about)}" if about else " ..."
    return _Stub(definitions.sources, definitions.imports, f"{opening}({listed}){returns}:{body}")


def _parameters(fields: list[Field], positional: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each with its note, the required ones first. Those that a call by position wouldn't reach follow a `*`."""
    by_position = True
    for place, field in enumerate(sorted(fields, key=lambda field: not field.required)):
        if by_position and not (place < len(positional) and positional[place] == field.name):
            by_position = False
            yield "*", ""
        default = "" if field.required else f" = {field.default or '...'}"
        yield f"{field.name}: {field.annotation}{default}", field.note


def _choice_of_arguments(flat: schemas.Schema, root: schemas.Schema) -> str:
    """What a signature can't say: that one of several sets of arguments is needed."""
    choices = [schemas.flattened(part, root)["required"] for part in schemas.alternatives(flat)]
    sets = list(dict.fromkeys(f"({', '.join(names)})" for names in choices))
    return f"Needs {' or '.join(sets)}." if len(sets) > 1 and all(choices) else ""
