"""The parts of the OpenAPI schema that FastAPI cannot see, because routes read their bodies themselves."""

import warnings
from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter
from pydantic.json_schema import PydanticJsonSchemaWarning
from pydantic_core import to_json

from metavmc.spec.examples import EXAMPLES
from metavmc.spec.jobs import JOB_SPEC
from metavmc_service.api.errors import MEDIA_TYPE, ProblemDetails
from metavmc_service.api.parts import BINARY
from metavmc_service.jobs.bodies import MATCH_REQUEST, ONE_PROBLEM

_REF = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary"}
_TYPES: dict[str, TypeAdapter[Any]] = {
    "OneProblem": ONE_PROBLEM,
    "JobSpec": JOB_SPEC,
    "MatchRequest": MATCH_REQUEST,
    "ProblemDetails": TypeAdapter(ProblemDetails),
}
_TRIANGLE = {"type": "maxcut", "n": 3, "edges": [[0, 1], [1, 2], [0, 2, 2.5]]}
_EXAMPLES: dict[str | None, dict[str, Any]] = {
    "JobSpec": {name: {"summary": each.summary, "value": each.request} for name, each in EXAMPLES.items()},
    "OneProblem": {
        "inline": {"summary": "A weighted triangle", "value": _TRIANGLE},
        "draw": {"summary": "A drawn spin glass", "value": {"ensemble": {"type": "sk", "n": 20}, "seed": 1}},
    },
    "MatchRequest": {"inline": {"summary": "A weighted triangle", "value": {"problem": _TRIANGLE}}},
}


def _named(model: str) -> dict[str, Any]:
    return {"schema": {"$ref": _REF.format(model=model)}}


ERRORS: dict[int | str, dict[str, Any]] = {
    statuses: {"description": description, "content": {MEDIA_TYPE: _named("ProblemDetails")}}
    for statuses, description in (("4XX", "The request is refused"), ("5XX", "The service cannot answer"))
}


def takes(json: str | None = None, *, file: bool = False) -> dict[str, Any]:
    """A route's `openapi_extra`: its body is JSON of the named type, or a file."""
    content: dict[str, Any] = {"application/json": _named(json)} if json else {}
    if json in _EXAMPLES:
        content["application/json"]["examples"] = _EXAMPLES[json]
    if file:
        content[BINARY] = {"schema": _FILE}
    return {"requestBody": {"required": True, "content": content}}


def complete_schema(app: FastAPI) -> None:
    generate = app.openapi

    @cache
    def openapi() -> dict[str, Any]:
        inputs: list[Any] = [(name, "validation", adapter) for name, adapter in _TYPES.items()]
        with warnings.catch_warnings(action="ignore", category=PydanticJsonSchemaWarning):
            schema = generate()
            roots, shared = TypeAdapter.json_schemas(inputs, ref_template=_REF)
        components = schema["components"]
        components["schemas"] |= {name: root for (name, _), root in roots.items()} | shared["$defs"]
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}, {}]
        _mend(schema)
        return schema

    app.openapi = openapi  # type: ignore[method-assign]


def _mend(node: object) -> None:
    """Put right, at any depth, what would mislead a validator or a generated client."""
    if isinstance(node, dict):
        if "prefixItems" in node:
            node["minItems"] = sum("default" not in item for item in node["prefixItems"])
        if BINARY in node:
            node[BINARY]["schema"] = _FILE
        if "properties" in node:
            _mend_fields(node)
        node = list(node.values())
    if isinstance(node, list):
        for part in node:
            _mend(part)


def _mend_fields(model: dict[str, Any]) -> None:
    for name, field in model["properties"].items():
        if "const" in field and name in ("kind", "type"):  # It tells the members of a union apart.
            model["required"] = sorted({name, *model.get("required", ())})
        elif (
            model.get("additionalProperties") is False and (default := field.pop("default", None)) is not None
        ):
            # A generated client would send it, and so override a preset or a default for quantum problems.
            field["description"] = (
                f"{field.get('description', '')} Default: `{to_json(default).decode()}`.".strip()
            )
