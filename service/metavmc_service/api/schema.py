"""The parts of the OpenAPI schema that FastAPI cannot see, because routes read their bodies themselves."""

from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from metavmc.spec.ensembles import OneProblem
from metavmc.spec.jobs import JOB_SPEC, MatchRequest
from metavmc_service.api.errors import MEDIA_TYPE, ProblemDetails
from metavmc_service.api.parts import BINARY

MATCH_REQUEST = TypeAdapter(MatchRequest)
ONE_PROBLEM: TypeAdapter[OneProblem] = TypeAdapter(OneProblem)
_REF = "#/components/schemas/{model}"
_TYPES: dict[str, TypeAdapter[Any]] = {
    "OneProblem": ONE_PROBLEM,
    "JobSpec": JOB_SPEC,
    "MatchRequest": MATCH_REQUEST,
    "ProblemDetails": TypeAdapter(ProblemDetails),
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
