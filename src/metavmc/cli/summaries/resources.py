"""Jobs, workers, problems and starts."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from metavmc.cli.summaries.results import fields_of
from metavmc.cli.terminal import say_fields, say_table
from metavmc.spec.records import Job, ProblemInfo, Worker
from metavmc.spec.starts import Initialization
from metavmc.summary.starts import reference, score_facts, speedup_text
from metavmc.summary.values import estimate, reading_text


def say_jobs(jobs: Sequence[Job]) -> None:
    rows = (
        (job.id, job.kind, job.status, job.submitted_by, job.created_at, _duration(job), _progress(job))
        for job in jobs
    )
    say_table(rows, ("id", "kind", "status", "submitted by", "created", "ran", "progress"))


def say_job(job: Job) -> None:
    say_fields(
        {
            "id": job.id,
            "kind": job.kind,
            "status": job.status,
            "progress": _progress(job),
            "error": job.error,
            "attempts": job.attempts,
            "parent": job.parent_id,
            "submitted by": job.submitted_by,
            "created": job.created_at,
            "started": job.started_at,
            "finished": job.finished_at,
            "request": _brief(job.spec),
        }
    )


def say_workers(workers: Sequence[Worker]) -> None:
    rows = ((w.host, w.device, w.device_name, w.threads, w.status, w.job_id, w.started_at) for w in workers)
    say_table(rows, ("host", "device", "model", "threads", "status", "job", "started"))


def say_problems(problems: Sequence[ProblemInfo]) -> None:
    rows = ((p.id, p.type, p.sense, p.n, p.terms, p.source and p.source.filename) for p in problems)
    say_table(rows, ("id", "type", "sense", "n", "terms", "file"))


def say_problem(problem: ProblemInfo) -> None:
    file = {"file": problem.source and problem.source.filename, "read as": reading_text(problem.source)}
    say_fields(problem.model_dump(exclude={"source", "created_at"}) | file | {"created": problem.created_at})


def say_starts(starts: Sequence[Initialization]) -> None:
    rows = (
        (
            s.label,
            _fits(s),
            s.algorithm,
            s.ensemble.get("type"),
            estimate(s.scores.gain if s.scores else None),
            s.scores and reference(s.scores),
            speedup_text(s.scores.speedup if s.scores else None),
            s.id,
        )
        for s in starts
    )
    say_table(rows, ("start", "fits", "algorithm", "ensemble", "gain", "over", "speedup", "id"))


def say_start(start: Initialization) -> None:
    fields: dict[str, object] = {
        "start": start.label,
        "id": start.id,
        "fits": _fits(start),
        "sampler's network": start.sampler and start.sampler.network,
        "hidden units": start.hidden,
        "trained by": f"{start.algorithm}, for {start.inner_steps} steps of {start.optimizer.type}",
        "ensemble": _brief(start.ensemble),
        "parent": start.parent,
        "job": start.job_id,
        "created": start.created_at,
    }
    say_fields(fields | fields_of(score_facts(start.scores)))


def _fits(start: Initialization) -> str:
    return ("pauli, " if start.quantum else "") + ("any size" if start.conditioned else f"n = {start.n}")


def _duration(job: Job) -> str | None:
    if job.started_at is None:
        return None
    seconds = max(0.0, ((job.finished_at or datetime.now(UTC)) - job.started_at).total_seconds())
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def _progress(job: Job) -> str | None:
    if job.progress is None or job.status == "succeeded":
        return None
    return f"{job.progress.fraction:.0%} {job.progress.stage}"


def _brief(value: object, most: int = 600) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]} ... (--json gives all)"
