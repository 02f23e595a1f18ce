"""Which problems train a start, which choose its best weights, and which score it."""

from dataclasses import dataclass, field

from numpy.random import Generator

from metavmc.engine.problems.repeats import digest
from metavmc.engine.problems.resolver import Distribution, Entry, Resolver, choice_of
from metavmc.engine.randomness import Purpose, stream
from metavmc.spec.ensembles import OwnProblems, PerturbedGraph, PerturbedWeights
from metavmc.spec.jobs import MetaTrain
from metavmc.spec.problems import Problem

FEWEST_TO_SPLIT = 8
"""A shorter list of the user's problems is all needed for training."""
_COMPARED_DRAWS = 32


@dataclass(frozen=True)
class Splits:
    training: Distribution
    fresh: Distribution
    """Draws for validation and the test, where the ensemble is endless."""
    example: Problem
    """The base problem, or else a training problem. A fixed start takes its size and labels."""
    held_out: dict[Purpose, list[Entry]] = field(default_factory=dict)
    unseen: bool = True
    identical: bool = False
    """Whether the ensemble gives one problem again and again."""
    listed: list[Entry] | None = None
    """The training problems, if the ensemble is a list."""

    @classmethod
    def of(cls, spec: MetaTrain, resolver: Resolver) -> "Splits":
        ensemble, rng = spec.ensemble, stream(spec.seed, Purpose.META_START, 0)
        training = fresh = resolver.sampler(ensemble)
        held_out, unseen, listed = {}, True, None
        if isinstance(ensemble, OwnProblems):
            entries = resolver.entries(ensemble.problems)
            # A problem that is listed twice must not land on both sides.
            distinct = list({entry.id or index: entry for index, entry in enumerate(entries)}.values())
            if unseen := len(distinct) >= FEWEST_TO_SPLIT:
                shuffled = [distinct[index] for index in rng.permutation(len(distinct))]
                count = min(spec.validation_tasks, max(2, len(distinct) // 8))
                held_out = {Purpose.VALIDATION: shuffled[:count], Purpose.TEST: shuffled[count : 2 * count]}
                training = choice_of(listed := shuffled[2 * count :])
            else:
                listed = distinct
                scored = distinct if len(distinct) > 1 else distinct * 2  # An error bar needs two runs.
                held_out = dict.fromkeys((Purpose.VALIDATION, Purpose.TEST), scored)
        if isinstance(ensemble, PerturbedGraph | PerturbedWeights):
            example = resolver.one(ensemble.origin)
        else:
            example = training(rng)
        if spec.algorithm == "pretrain":
            training = choice_of([Entry(example.model_copy)])
        first = digest(fresh(rng))
        identical = all(digest(fresh(rng)) == first for _ in range(_COMPARED_DRAWS))
        return cls(training, fresh, example, held_out, unseen and not identical, identical, listed)

    def count(self, purpose: Purpose, wanted: int) -> int:
        return len(self.held_out[purpose]) if purpose in self.held_out else wanted

    def draw(self, purpose: Purpose, index: int, rng: Generator) -> Problem:
        if purpose in self.held_out:
            return self.held_out[purpose][index].load()
        return (self.training if purpose == Purpose.TRAINING else self.fresh)(rng)

    def distinct_count(self, wanted: int) -> int:
        return min(wanted, len(self.listed)) if self.listed else wanted

    def distinct(self, index: int, rng: Generator) -> Problem:
        """A training problem, and another for each index up to `distinct_count`."""
        return self.listed[index].load() if self.listed else self.fresh(rng)
