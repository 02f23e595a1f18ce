"""A job's outcome as named blobs. On the wire they have the names that they have in the database."""

from collections.abc import Mapping

from metavmc.engine.runtime.context import Outcome
from metavmc.spec.results import RESULT as RESULT_TYPE
from metavmc.spec.results import MatchResult
from metavmc.spec.starts import export_start, import_start
from metavmc_service.output_names import ARTIFACTS, RESULT
from metavmc_worker.wire import Message

START = "start"


def pack_outcome(outcome: Outcome, job_id: str) -> Message:
    result = outcome.result.model_copy(update={"job_id": job_id})
    if isinstance(result, MatchResult) and "weights.safetensors" in outcome.artifacts:
        result = result.model_copy(update={"weights_url": f"/v1/jobs/{job_id}/artifacts/weights.safetensors"})
    blobs = {ARTIFACTS + name: content for name, content in outcome.artifacts.items()}
    blobs[RESULT] = result.model_dump_json().encode()
    if outcome.start:
        blobs[START] = export_start(outcome.start)
    return Message("cancelled" if result.stop_reason == "cancelled" else "succeeded", blobs=blobs)


def unpack_outcome(blobs: Mapping[str, bytes]) -> Outcome:
    artifacts = {name.removeprefix(ARTIFACTS): blobs[name] for name in blobs if name.startswith(ARTIFACTS)}
    start = import_start(blobs[START]) if START in blobs else None
    return Outcome(RESULT_TYPE.validate_json(blobs[RESULT]), artifacts, start)
