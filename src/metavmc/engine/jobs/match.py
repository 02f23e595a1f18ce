"""The match job: rank the stored starts for one problem, and give the best one's weights for it."""

import numpy as np
import safetensors.numpy

from metavmc.engine.meta import matching
from metavmc.engine.meta.search_matching import SearchPicker
from metavmc.engine.meta.stored import random_start
from metavmc.engine.problems.pauli.hamiltonian import model_of
from metavmc.engine.resources import JobResources
from metavmc.engine.runtime.context import Outcome
from metavmc.engine.runtime.solver import SingleStep
from metavmc.spec.jobs import Match, unless_auto
from metavmc.spec.results import Candidate, MatchResult, StartChoice
from metavmc.spec.settings import unused_note
from metavmc.spec.starts import Estimate

_PLAIN_TENSORS = {"weight", "visible_bias", "hidden_bias"}


def solver(spec: Match, job: JobResources) -> SingleStep:
    return SingleStep(lambda: _run(spec, job), job.budget)


def _run(spec: Match, job: JobResources) -> Outcome:
    model = model_of(job.resolver.one(spec.problem, spec.seed))
    stored = job.context.list_initializations()
    if spec.initialization != "auto":
        stored = [info for info in stored if info.id == spec.initialization]
    fitting, untried = matching.shortlist(stored, model.problem)
    trial = matching.short_trial(job.backend, unless_auto(spec.hidden))
    ranking = matching.rank(job.context, fitting, [model], trial, spec.seed)
    chosen, choice = ranking[0], matching.best_of(ranking)
    if spec.initialization != "auto":
        chosen = next(each for each in ranking if bool(each.initialization) == bool(fitting))
        choice = StartChoice(initialization=chosen.initialization, reason="the request names it")
    picked = None
    if model.problem.type != "pauli":
        picked = SearchPicker(job.context, spec.initialization, lambda: fitting).pick(model)
    # A pool or a plan that fits gains far more than the better of two networks.
    if picked and (
        own := [
            each
            for each in ranking
            if each.initialization and each.initialization == picked[0].initialization
        ]
    ):
        chosen, choice = own[0], choice if spec.initialization != "auto" else picked[0]
    tried = [
        Candidate(
            initialization=each.initialization,
            score=next((Estimate(mean=own.value, error=own.error) for own in each.scores), None),
            reason=f"ranked {place} in the trial" if each.scores else "its trial diverged",
        )
        for place, each in enumerate(ranking, 1)
    ]
    # The same stream as in the trial gives the very weights that were scored.
    start = random_start(model.problem) if spec.initialization == "random" else chosen.start
    task = trial.task(start, model, matching.trial_stream(spec.seed, 0))
    weights = start.weights_for(task)
    if extra := sorted(weights.keys() - _PLAIN_TENSORS):
        caution = (
            f"the plain RBM formula does not give this state, whose weights also hold {', '.join(extra)}"
        )
        choice = choice.model_copy(update={"reason": f"{choice.reason}; {caution}"})
    notes, search = [], None
    if picked and picked[0].initialization:
        info, guidance = (
            next(each.search for each in fitting if each.ref == picked[0].initialization),
            picked[1],
        )
        search = info and info.model_copy(update={"plan": [*guidance.plan], "pool": len(guidance.states)})
        if guidance.states:
            weights = {
                **weights,
                "pool": model.solution(np.array([state.spins for state in guidance.states])),
            }
    if spec.hidden not in ("auto", hidden := task.hidden):
        notes = unused_note(spec, ["hidden"], f"the start has {hidden} hidden units of its own")
    result = MatchResult(
        **job.result_fields(), **dict(choice), candidates=tried + untried, search=search, notes=notes
    )
    return Outcome(result, {"weights.safetensors": safetensors.numpy.save(dict(weights))})
