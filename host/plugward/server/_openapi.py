"""The OpenAPI document, made from the endpoints' own types and docstrings."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from plugward.server._endpoint import Endpoint
from plugward.server._errors import Failure
from plugward.server._health import Health

Json = dict[str, Any]

_ERRORS = {
    "400": "The request is not valid.",
    "401": "The credential is missing or wrong.",
    "403": "The caller may not do this.",
    "404": "What the request names does not exist.",
    "503": "The store cannot be used, or the host is not running.",
}
_POST_ERRORS = {
    "409": "The approval is closed, or the plugins did not load.",
    "413": "The body is too large.",
    "415": "The body is not `application/json`.",
    "502": "A plugin failed.",
}


def document(endpoints: Sequence[Endpoint]) -> Json:
    used = [kind for e in endpoints for kind in (e.body, e.returns) if kind is not None]
    types = [Failure, Health, *used]
    references, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(types, references, strict=True))
    for component in components.values():
        if "description" in component:
            component["description"] = inspect.cleandoc(component["description"])
    paths: Json = {"/health": {"get": _health(schemas)}}
    for endpoint in endpoints:
        operations = paths.setdefault(endpoint.path, {})
        operations[endpoint.method.lower()] = _operation(endpoint, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Plugward", "version": version("plugward")},
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schemas: dict[Any, Json]) -> Json:
    summary, _, details = endpoint.doc.partition("\n\n")
    errors = _ERRORS | (_POST_ERRORS if endpoint.method == "POST" else {})
    operation: Json = {
        "operationId": endpoint.handler.__name__,
        "summary": summary,
        "description": details or summary,
        "tags": [endpoint.role],
        "parameters": _path_parameters(endpoint.path) + _query_parameters(endpoint.query),
        "responses": {
            "200": _content(schemas[endpoint.returns], "Done."),
            **{status: _content(schemas[Failure], errors[status]) for status in sorted(errors)},
        },
    }
    if endpoint.body is not None:
        operation["requestBody"] = _content(schemas[endpoint.body], summary) | {"required": True}
    return operation


def _health(schemas: dict[Any, Json]) -> Json:
    return {
        "operationId": "health",
        "summary": "Say whether the host runs and can read its store.",
        "security": [],
        "responses": {
            "200": _content(schemas[Health], "It can."),
            "503": _content(schemas[Failure], _ERRORS["503"]),
        },
    }


def _content(schema: Json, description: str) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _path_parameters(path: str) -> list[Json]:
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]


def _query_parameters(query: Any) -> list[Json]:
    if query is None:
        return []
    [shape] = msgspec.json.schema_components([query])[1].values()
    return [
        {
            "name": name,
            "in": "query",
            "required": name in shape["required"],
            "schema": _given(field),
        }
        for name, field in shape["properties"].items()
    ]


def _given(field: Json) -> Json:
    """A query has no null: an optional parameter is left out."""
    if "anyOf" not in field:
        return field
    given: Json = next(option for option in field["anyOf"] if option != {"type": "null"})
    return given
