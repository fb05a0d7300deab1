"""Small OpenAPI documents."""

STRING = {"type": "string"}


def document(paths, schemas=None, **more):
    return {"openapi": "3.0.3", "info": {"title": "t", "version": "1"}, "paths": paths, **more} | (
        {"components": {"schemas": schemas}} if schemas else {}
    )


def parameter(name, place="query", schema=None, **more):
    return {"name": name, "in": place, "schema": schema or {}, **more}


def body(schema, media_type="application/json", **more):
    return {"required": True, "content": {media_type: {"schema": schema, **more}}}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def one(method="get", path="/things", schemas=None, **operation):
    """A document whose only operation is `op`."""
    return document({path: {method: {"operationId": "op", **operation}}}, schemas)
