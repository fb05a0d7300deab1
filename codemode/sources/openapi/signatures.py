"""An operation as a tool: the schema of its keyword arguments, and that of its result."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from codemode.registry.tools import ToolOptions, ToolSpec
from codemode.sources.openapi.operations import BODY, CONTENT_TYPE, FULL_RESPONSE, Media, Operation, Parameter
from codemode.sources.openapi.references import Node
from codemode.sources.openapi.requests import JSON_PATCH, form_of
from codemode.sources.openapi.schemas import BYTES, FILE, Schema, Schemas, is_binary

if TYPE_CHECKING:
    from codemode.registry.parameters import Parameters

_MAX_OUTLINE = 1000
_MAX_USES = 5
_FULL_RESPONSE = {"type": "boolean", "default": False, "description": "Return {status, headers, body}."}


class OperationSpec(ToolSpec):
    """Its schemas are converted on first use, so that a large document is imported quickly.

    `supplied` holds the places, such as "header", whose required parameters the host may fill in for each run.
    """

    def __init__(
        self, tool: Any, options: ToolOptions, operation: Operation, schemas: Schemas, supplied: Collection[str]
    ) -> None:
        super().__init__(tool, options)
        self._operation = operation
        self._schemas = schemas
        self._supplied = supplied

    @cached_property
    def parameters(self) -> "Parameters":
        from codemode.registry.arguments import parameters_of

        operation, needs = self._operation, list[str]()
        required = [one.keyword for one in operation.parameters if self._is_required(one)]
        properties = {one.keyword: self._of_parameter(one, needs) for one in operation.parameters}
        if operation.bodies:
            forms = [self._of_body(media, needs) for media in operation.bodies]
            forms = [form for place, form in enumerate(forms) if form not in forms[:place]]
            properties[BODY] = _described(forms[0] if len(forms) == 1 else {"anyOf": forms}, operation.body_description)
            required += [BODY] * operation.needs_body
        if len(operation.bodies) > 1:
            properties[CONTENT_TYPE] = {"enum": [media.type for media in operation.bodies]}
            properties[CONTENT_TYPE]["default"] = operation.bodies[0].type
        properties = {name: properties[name] for name in required} | properties | {FULL_RESPONSE: _FULL_RESPONSE}
        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        return parameters_of(self.function, self._schemas.complete(schema, "request", needs))

    @cached_property
    def output_schema(self) -> Schema | None:
        needs: list[str] = []
        results = self._operation.results
        forms = [self._schemas.convert(node, "response", needs) if node else {"type": "null"} for node in results]
        if not (forms and all(form and isinstance(form, dict) for form in forms)):
            return None
        return self._schemas.complete(forms[0] if len(forms) == 1 else {"anyOf": forms}, "response", needs)

    def _is_required(self, parameter: Parameter) -> bool:
        return parameter.required and not (parameter.is_idempotency_key or parameter.place in self._supplied)

    def _of_parameter(self, parameter: Parameter, needs: list[str]) -> Schema:
        return _described(self._schemas.convert(parameter.schema, "request", needs), parameter.description)

    def _of_body(self, media: Media, needs: list[str]) -> Any:
        match form_of(media.type):
            case "raw":
                return {"type": "string"} if media.type.startswith("text/") or "xml" in media.type else BYTES
            case "multipart":
                return self._of_multipart(media.schema, needs)
        schema = self._schemas.convert(media.schema, "request", needs)
        if media.type == JSON_PATCH:  # Kubernetes calls every patch an object.
            return {"anyOf": [schema, {"type": "array", "items": {"type": "object"}}]}
        return schema

    def _of_multipart(self, node: Node, needs: list[str]) -> Any:
        """A file may also be given with its name and type."""
        if not (files := file_fields(node, self._schemas)):
            return self._schemas.convert(node, "request", needs)
        properties: Schema = {}
        required: list[str] = []
        for value, file in self._schemas.parts(node):
            own = {key: value[key] for key in ("properties", "required") if key in value}
            converted = self._schemas.convert(Node(own, file), "request", needs)
            properties = converted.get("properties", {}) | properties
            required += [name for name in converted.get("required", ()) if name not in required]
        for name, many in files.items():
            about = properties[name].get("description", "")
            properties[name] = _described({"type": "array", "items": FILE} if many else FILE, about)
        return {"type": "object", "properties": properties, "required": required}


def outline(operation: Operation, tags: list[str], uses: Mapping[str, int]) -> Schema:
    """The words that a search reads beside an operation's description, as a schema that costs nothing to make.

    A parameter that many operations take, as for paging, says nothing of this one, and would drown what does.
    """
    own = [f"{one.keyword} {one.description}" for one in operation.parameters if uses[one.keyword] <= _MAX_USES]
    return {"type": "object", "description": " ".join([*tags, operation.body_description, *own])[:_MAX_OUTLINE]}


def file_fields(node: Node, schemas: Schemas) -> dict[str, bool]:
    """The fields of a multipart body that hold files, and whether each holds a list of them."""

    def forms(member: Any, file: str) -> list[Node]:
        return list(schemas.parts(Node(member, file), ("allOf", "anyOf", "oneOf")))

    found = {}
    for value, file in schemas.parts(node):
        for name, member in value["properties"].items() if isinstance(value.get("properties"), dict) else ():
            own = forms(member, file)
            if any(is_binary(item.value) for form in own for item in forms(form.value.get("items"), form.file)):
                found[name] = True
            elif any(is_binary(form.value) for form in own):
                found[name] = False
    return found


def _described(schema: Any, description: str) -> Schema:
    plain = schema if isinstance(schema, dict) else {}
    return plain | {"description": description} if description else plain
