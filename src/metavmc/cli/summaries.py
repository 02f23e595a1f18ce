"""Results and resources as short text."""

import json
import math
from collections.abc import Sequence

from metavmc.cli.terminal import say, say_fields, say_table, text_of
from metavmc.client import Client
from metavmc.spec.problems import Source
from metavmc.spec.quantum import DisorderAverage, QuantumResult
from metavmc.spec.records import Job, ProblemInfo
from metavmc.spec.results import (
    FineTuneResult,
    MatchResult,
    MetaTrainResult,
    ProblemResult,
    Result,
    SampleResult,
    StudyResult,
)
from metavmc.spec.starts import Estimate, Initialization, InitializationRef, Scores

_MOST_ROWS = 200
_MOST_VARIABLES = 40
_MOST_NAMES = 5
_STOPS = {
    "time_limit": "stopped at the time limit",
    "target": "reached the target",
    "cancelled": "cancelled",
    "running": "still running",
}


def say_result(result: Result, client: Client, job_id: str, names: Sequence[str] = ()) -> None:
    ending = _STOPS.get(result.stop_reason, "done")
    match result:
        case FineTuneResult():
            _say_fine_tuning(result, names)
            if missed := _missed_target(result.problems, client.job(job_id).spec.get("target")):
                say(missed)
                ending = "done" if result.stop_reason == "target" else ending
        case MetaTrainResult():
            kept = f"those of outer step {result.best_step} of {result.outer_steps}"
            stored = _start_name(result.initialization) if result.initialization else "none was stored"
            say_fields({"start": stored, "weights": kept} | _score_fields(result.scores))
        case MatchResult():
            say_match(result)
        case StudyResult() if result.table and hasattr(result.table[0], 'sampler'):
            _say_samplers(result)
        case StudyResult():
            _say_study(result)
            if result.table and result.reference == "none":
                _say_direction(client, job_id)
        case SampleResult():
            _say_sampling(result)
    seconds = result.timing.compute_seconds
    say()
    say(f"Job {job_id}: {ending} after {seconds:.2f} s on {result.device}, seed {result.seed}")


def say_match(result: MatchResult) -> None:
    rows = ((_start_name(c.initialization), _estimate(c.score), c.reason) for c in result.candidates)
    say_table(rows, ("start", "score", "remark"))
    say(f"Chose {_start_name(result.initialization)}: {result.reason}")


def say_jobs(jobs: Sequence[Job]) -> None:
    rows = ((job.id, job.kind, job.status, _progress(job), job.created_at) for job in jobs)
    say_table(rows, ("id", "kind", "status", "progress", "created"))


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
            "created": job.created_at,
            "started": job.started_at,
            "finished": job.finished_at,
            "request": _brief(job.spec),
        }
    )


def say_problems(problems: Sequence[ProblemInfo]) -> None:
    rows = ((p.id, p.type, p.sense, p.n, p.terms, p.source and p.source.filename) for p in problems)
    say_table(rows, ("id", "type", "sense", "n", "terms", "file"))


def say_problem(problem: ProblemInfo) -> None:
    file = {"file": problem.source and problem.source.filename, "read as": _reading(problem.source)}
    say_fields(problem.model_dump(exclude={"source", "created_at"}) | file | {"created": problem.created_at})


def say_starts(starts: Sequence[Initialization]) -> None:
    rows = (
        (
            _start_name(s),
            _fits(s),
            s.algorithm,
            s.ensemble.get("type"),
            _estimate(s.scores.gain if s.scores else None),
            s.id,
        )
        for s in starts
    )
    say_table(rows, ("start", "fits", "algorithm", "ensemble", "gain over random", "id"))


def say_start(start: Initialization) -> None:
    fields: dict[str, object] = {
        "start": _start_name(start),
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
    say_fields(fields | _score_fields(start.scores))


def _say_sampling(result: SampleResult) -> None:
    names = ("energy", "specific_heat", "free_energy", "entropy", "abs_magnetization", "overlap")
    shown = [name for name in names if any(getattr(found, name) for found in result.temperatures)]
    rows = (
        (
            t.beta,
            t.converged,
            *(_estimate(getattr(t, name)) for name in shown),
            t.ess and round(t.ess),
            t.r_hat and f"{t.r_hat:.3f}",
        )
        for t in result.temperatures
    )
    say_table(rows, ("beta", "converged", *(name.replace("_", " ") for name in shown), "ESS", "R-hat"))
    if len(result.problems) == 1:
        plan = result.problems[0].plan
        ladder = f" on {len(plan.ladder)} rungs" if plan.ladder else ""
        say(f"Method {plan.method}{ladder}, burn-in {plan.burn_in}, thin {plan.thin}, draws {plan.draws}")
    elif result.problems:
        say(f"Averages over {len(result.problems)} problems")
    if result.initialization:
        say(f"Stored the networks as {result.initialization.label}")
    for found in result.temperatures:
        if network := found.network:
            accepted = found.acceptance.get("global", found.acceptance.get("block", 0))
            bound = f", free energy {_estimate(network.free_energy)}" if network.free_energy else ""
            faults = "".join(f"; {fault.replace('_', ' ')}" for fault in network.faults)
            say(f"At beta {text_of(found.beta)}: {network.network} accepted {accepted:.1%}{bound}{faults}")
        for reason in found.reasons:
            say(reason if found.beta is None else f"At beta {text_of(found.beta)}: {reason}")
    for note in result.notes:
        say(note)


def _say_samplers(result: StudyResult) -> None:
    rows = (
        (
            r.sampler,
            r.beta,
            r.converged,
            _estimate(r.energy),
            None if r.acceptance is None else f"{r.acceptance:.1%}",
            r.ess_per_second and round(r.ess_per_second),
            " ".join(r.faults),
            r.ensemble,
        )
        for r in result.table
    )
    say_table(
        rows, ("sampler", "beta", "converged", "energy / n", "accepted", "ESS / s", "faults", "ensemble")
    )


def _say_study(result: StudyResult) -> None:
    divisor = {"best": " over the best value found", "sdp": " over the SDP bound", "none": ""}[
        result.reference
    ]
    say(f"The network's mean value{divisor}, on unseen problems:")
    steps = sorted({step for row in result.table for step in row.scores})
    rows = ((r.ensemble, r.start, *(_estimate(r.scores.get(step)) for step in steps)) for r in result.table)
    say_table(rows, ("ensemble", "start", *(f"step {step}" for step in steps)))
    for note in result.notes:
        say(note)


def _say_direction(client: Client, study_id: str) -> None:
    """A study's problems, and so their senses, are in the results of its children."""
    children = client.jobs(parent=study_id, kind="fine_tune", status="succeeded")
    results = (client.result(child) for child in children)
    senses = {p.sense for result in results if isinstance(result, FineTuneResult) for p in result.problems}
    if len(senses) == 1:
        say("Higher is better." if "max" in senses else "Lower is better.")
    else:
        say("Higher is better for Max-Cut and for QUBOs of sense max, and lower for the rest.")


def _missed_target(problems: Sequence[ProblemResult], target: object) -> str | None:
    if not isinstance(target, int | float):
        return None
    missed = sum(
        p.value is None or (p.value < target if p.sense == "max" else p.value > target) for p in problems
    )
    share = f" in {missed} of {len(problems)} problems" if len(problems) > 1 else ""
    return f"The target {text_of(target)} was not reached{share}." if missed else None


def _say_readings(named: Sequence[tuple[str, ProblemResult]]) -> None:
    """Each note once, with its files. The first note is the objective, which the table shows."""
    files: dict[str, list[str]] = {}
    for name, problem in named:
        for note in problem.source.notes[1:] if problem.source else ():
            files.setdefault(note, []).append(name)
    for note, names in files.items():
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        say(f"{', '.join(names[:_MOST_NAMES])}{more}: {note}")


def _say_fine_tuning(result: FineTuneResult, names: Sequence[str]) -> None:
    problems = result.problems
    names = names or [(p.source and p.source.filename) or str(k) for k, p in enumerate(problems)]
    if len(problems) == 1:
        _say_answer(problems[0], names[0])
        return
    named = list(zip(names, problems, strict=True))[:_MOST_ROWS]
    rows = ((name, p.type, p.sense, p.n, p.value, p.bound, _gap(p), p.found_by) for name, p in named)
    if all(problem.quantum for problem in problems):
        energies = (
            (name, p.n, _estimate(p.variational), p.quantum.exact, p.quantum.v_score, p.quantum.converged)
            for name, p in named
            if p.quantum
        )
        say_table(energies, ("problem", "n", "energy", "exact", "V-score", "converged"))
    else:
        say_table(rows, ("problem", "type", "sense", "n", "value", "bound", "gap", "found by"))
    if len(problems) > _MOST_ROWS:
        say(f"and {len(problems) - _MOST_ROWS} more, which --json and --output give")
    _say_readings(list(zip(names, problems, strict=True)))
    for name, problem in named:
        for remark in filter(None, (problem.error, *problem.notes)):
            say(f"{name}: {remark}")
    for group in result.groups:
        span = f"{group.first} to {group.first + group.count - 1}"
        say(f"Mean value of problems {span}: {_estimate(group.value) or '-'}")
        if group.quantum:
            say_fields({"converged": f"{group.quantum.converged} of {group.count}"} | _means(group.quantum))


def _means(means: QuantumResult | DisorderAverage) -> dict[str, object]:
    named = {"energy per spin": means.energy_per_spin} | means.magnetization | means.correlations
    own = {f"observable {name}": mean for name, mean in means.observables.items()}
    return {name: _estimate(mean) for name, mean in (named | own).items()}


def _ground_state(problem: ProblemResult) -> dict[str, object]:
    if (found := problem.quantum) is None:
        return {}
    network, sector = found.network, found.sector
    fields: dict[str, object] = {
        "value": _estimate(problem.variational),
        "network": f"{network.type}, {network.parameters} parameters, after {problem.steps} steps",
        "converged": found.converged,
        "exact": found.exact,
        "V-score": found.v_score and f"{found.v_score:.2g}",
        "R-hat": found.r_hat and f"{found.r_hat:.3f}",
        "sector": sector and f"{sector.conserved} {sector.value}",
    }
    return fields | _means(found)


def _say_answer(problem: ProblemResult, name: str) -> None:
    goal = "maximise" if problem.sense == "max" else "minimise"
    say_fields(
        {
            "problem": f"{name}: {problem.type}, {problem.n} variables, {goal}",
            "read as": _reading(problem.source),
            "value": problem.value,
            "bound": problem.bound,
            "gap": _gap(problem),
            "found by": problem.found_by,
            "network": _network(problem),
            "solution": _solution(problem),
            "next best": ", ".join(text_of(other.value) for other in (problem.solutions or [])[1:11]) or None,
            "notes": "; ".join(problem.notes) or None,
            "error": problem.error,
        }
        | _ground_state(problem)
    )


def _network(problem: ProblemResult) -> str | None:
    if (network := problem.variational) is None:
        return None
    start = f" from the start {_start_name(problem.start.initialization)}" if problem.start else ""
    return f"mean {_estimate(network)}, best {text_of(network.best)}, after {problem.steps} steps{start}"


def _solution(problem: ProblemResult) -> str | None:
    if problem.solution is None:
        return None
    shown = list(map(str, problem.solution[:_MOST_VARIABLES]))
    if problem.labels is not None:
        shown = [f"{label}={value}" for label, value in zip(problem.labels, shown[:12], strict=False)]
    return " ".join(shown) + (" ... (--output FILE.csv saves all)" if len(shown) < problem.n else "")


def _gap(problem: ProblemResult) -> str | None:
    if problem.optimal:
        return "proven optimal"
    return None if problem.gap is None else f"{100 * problem.gap:.3g}%"


def _reading(source: Source | None) -> str | None:
    return None if source is None else "; ".join((source.format, *source.notes))


def _estimate(estimate: Estimate | None) -> str | None:
    """To the second digit of the error."""
    if estimate is None:
        return None
    if not 1e-9 < estimate.error < 1e12:
        return f"{text_of(estimate.mean)} +- {estimate.error:.2g}"
    decimals = max(0, 1 - math.floor(math.log10(estimate.error)))
    return f"{estimate.mean:.{decimals}f} +- {estimate.error:.{decimals}f}"


def _score_fields(scores: Scores | None) -> dict[str, object]:
    if scores is None:
        return {}
    which = "unseen problems" if scores.unseen else "problems that it trained on"
    return {
        "tested on": f"{scores.problems} {which}",
        "learned start": _estimate(scores.learned),
        "random start": _estimate(scores.random),
        "gain": _estimate(scores.gain),
    }


def _start_name(start: InitializationRef | None) -> str:
    return "random" if start is None else start.label


def _fits(start: Initialization) -> str:
    return ("pauli, " if start.quantum else "") + ("any size" if start.conditioned else f"n = {start.n}")


def _progress(job: Job) -> str | None:
    if job.progress is None or job.status == "succeeded":
        return None
    return f"{job.progress.fraction:.0%} {job.progress.stage}"


def _brief(value: object, most: int = 600) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]} ... (--json gives all)"
