"""The parts of the OpenAPI schema that FastAPI cannot see, because routes read their bodies themselves."""

from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from metavmc.spec.examples import EXAMPLES
from metavmc.spec.jobs import JOB_SPEC
from metavmc_service.api.errors import MEDIA_TYPE, ProblemDetails
from metavmc_service.api.parts import BINARY
from metavmc_service.jobs.bodies import MATCH_REQUEST, ONE_PROBLEM

_REF = "#/components/schemas/{model}"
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
    content = {"application/json": _named(json)} if json else {}
    if json in _EXAMPLES:
        content["application/json"]["examples"] = _EXAMPLES[json]
    if file:
        content[BINARY] = {"schema": {"type": "string", "format": "binary"}}
    return {"requestBody": {"required": True, "content": content}}


def complete_schema(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        schema = generate()
        components = schema["components"]
        if "JobSpec" not in components["schemas"]:
            inputs: list[Any] = [(name, "validation", adapter) for name, adapter in _TYPES.items()]
            roots, shared = TypeAdapter.json_schemas(inputs, ref_template=_REF)
            components["schemas"] |= {name: root for (name, _), root in roots.items()} | shared["$defs"]
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            schema["security"] = [{"token": []}, {}]
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
