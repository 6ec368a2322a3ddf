"""Generates the OpenAPI document from the table of endpoints and their structs."""

import re
from importlib.metadata import version
from typing import Any

import msgspec

from patchmesh.client.api_schemas import Problem
from patchmesh.server.http.endpoints import ENDPOINTS, EVENTS, Endpoint
from patchmesh_domain.events import Progress

_ERRORS = {
    400: "The request is invalid",
    401: "The token is missing or unknown",
    403: "The token may not do this",
    404: "Not found in the token's repositories",
    408: "The body arrived too slowly",
    409: "The task's state does not allow this",
    413: "The body is too large",
    429: "A queue or budget limit is reached for now; see Retry-After",
    503: "The mesh does not answer; see Retry-After",
    504: "The request is stored, and takes effect once an orchestrator runs",
}
Schema = dict[str, Any]


def openapi() -> Schema:
    kinds = [Problem, Progress, *(kind for e in ENDPOINTS for kind in (e.takes, e.gives))]
    refs, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(kinds, refs, strict=True))
    paths: Schema = {}
    for endpoint in ENDPOINTS:
        takes = components[schemas[endpoint.takes]["$ref"].rpartition("/")[2]]
        takes["additionalProperties"] = False
        operation = _operation(endpoint, schemas, takes)
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    bearer = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "patchmesh", "version": version("patchmesh")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": bearer},
    }


def _operation(endpoint: Endpoint, schemas: dict[Any, Schema], takes: Schema) -> Schema:
    def content(kind: Any, media: str = "application/json") -> Schema:
        return {"content": {media: {"schema": schemas[kind]}}}

    done = {"description": "Done", **content(endpoint.gives, endpoint.media)}
    failed = {str(code): {"description": why, **content(Problem)} for code, why in _ERRORS.items()}
    operation: Schema = {
        "operationId": endpoint.answer.__name__,
        "summary": endpoint.answer.__doc__,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", endpoint.path)
        ],
        "responses": {str(endpoint.status): done, **failed},
    }
    if endpoint.media == EVENTS:
        done["content"] = {EVENTS: {}}
        operation["responses"]["204"] = {"description": "The task has stopped, and nothing is new"}
    if endpoint.method == "POST":
        operation["requestBody"] = {"required": bool(takes["required"]), **content(endpoint.takes)}
    else:
        operation["parameters"] += (
            {"name": name, "in": "query", "required": name in takes["required"], "schema": schema}
            for name, schema in takes["properties"].items()
        )
    return operation
