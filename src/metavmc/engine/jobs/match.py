"""The match job: rank the stored starts for one problem, and give the best one's weights for it."""

import safetensors.numpy

from metavmc.engine.context import Outcome
from metavmc.engine.jobs.running import Running
from metavmc.engine.meta import matching
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.vmc import rbm
from metavmc.spec.jobs import Match, unless_auto
from metavmc.spec.results import Candidate, MatchResult, StartChoice


def run(spec: Match, job: Running) -> Outcome:
    model = SpinModel.of(job.resolver.one(spec.problem, spec.seed))
    stored = job.context.list_initializations()
    if spec.initialization != "auto":
        stored = [info for info in stored if info.id == spec.initialization]
    fitting, untried = matching.shortlist(stored, model.problem)
    trial = matching.short_trial(job.backend, unless_auto(spec.hidden))
    ranking = matching.rank(job.context, fitting, [model], trial, spec.seed)
    chosen, choice = ranking[0], matching.verdict(ranking)
    if spec.initialization != "auto":
        chosen = next(contender for contender in ranking if bool(contender.initialization) == bool(fitting))
        choice = StartChoice(initialization=chosen.initialization, reason="the request names it")
    tried = [
        Candidate(
            initialization=contender.initialization,
            score=contender.scores[0].value if contender.scores else None,
            reason=f"ranked {place} in the trial" if contender.scores else "its trial diverged",
        )
        for place, contender in enumerate(ranking, 1)
    ]
    # The same stream as in the trial gives the very weights that were scored.
    task = trial.task(chosen.start, model, matching.trial_stream(spec.seed, 0))
    weights = rbm.to_weights(chosen.start.parameters(task))
    result = MatchResult(**job.result_fields(), **dict(choice), candidates=tried + untried)
    return Outcome(result, {"weights.safetensors": safetensors.numpy.save(weights)})
