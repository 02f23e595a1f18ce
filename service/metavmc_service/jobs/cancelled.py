"""The result of a job that was cancelled while no worker ran it."""

import json
from typing import Any

from sqlalchemy import Connection

from metavmc.spec.results import ProblemResult
from metavmc.spec.settings import Part
from metavmc_service.db import families, outputs
from metavmc_service.output_names import BEST, RESULT

_NOT_SUMMED_UP = (
    "No worker could sum up the job's parts, so their answers are listed without averages or artifacts. "
    "Resume the job to get those."
)
_NOT_STARTED = ProblemResult(
    type="unknown", n=0, sense="min", error="the job was cancelled before this problem"
)

_Json = dict[str, Any]


def answers_so_far(connection: Connection, id: str) -> bytes | None:
    """The job's last published answers, with those of its parts if it was split."""
    result, parts = _latest(connection, id), families.parts(connection, id)
    if answered := [(part, found) for child, part in parts if (found := _latest(connection, child))]:
        result = _joined(result, answered, count=parts[-1][1].end) | {"job_id": id}
    return json.dumps(result | {"stop_reason": "cancelled"}).encode() if result else None


def _latest(connection: Connection, id: str) -> _Json | None:
    content = outputs.get(connection, id, RESULT, BEST)
    return json.loads(content) if content else None


def _joined(own: _Json | None, parts: list[tuple[Part, _Json]], count: int) -> _Json:
    joined = (own or parts[0][1]) | {"groups": [], "artifacts": [], "notes": [_NOT_SUMMED_UP]}
    if joined["kind"] == "sample":  # It lists only the problems that have finished.
        # A result from before a resume may hold the parts' problems already.
        problems = [
            each for each in (own or {}).get("problems", ()) if (each.get("index") or 0) < parts[0][0].first
        ]
        problems += [each for _, result in parts for each in result["problems"]]
        return joined | {"problems": problems, "temperatures": [], "converged": False}
    problems = own["problems"] if own else [_NOT_STARTED.model_dump(mode="json")] * count
    for part, result in parts:
        problems[part.first : part.end] = result["problems"]
    reached = {problem.get("target_reached") for problem in problems}
    return joined | {"problems": problems, "target_reached": None if None in reached else all(reached)}
