"""Checks that need the stored problems and starts, such as whether a start fits its problems."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.spec.ensembles import (
    Draw,
    Ensemble,
    Generated,
    OwnProblems,
    PerturbedGraph,
    PlantedColoring,
    ProblemRef,
    count_of,
)
from metavmc.spec.jobs import FineTune, JobSpec, Match, MetaTrain, Study, unless_auto
from metavmc.spec.limits import kept_solutions, limits
from metavmc.spec.neural_fit import check_meta_training, check_network
from metavmc.spec.optimizers import MAX_SR_SAMPLES, StochasticReconfiguration
from metavmc.spec.problems import Coloring, Label, Problem
from metavmc.spec.quantum import MAX_EXACT_SPINS, QuantumSettings
from metavmc.spec.sampling import MAX_SAMPLED_COLORS, Kept, Sample
from metavmc.spec.solutions import GivenSolution, line_up
from metavmc.spec.starts import BUILTIN, NOT_STORED, Initialization, misfit

BYTES_PER_TERM = 40
"""The problem itself, and its couplings in both directions."""
_SOLUTION_BYTES, _BYTES_PER_KEPT_VARIABLE = 2000, 5
"""What a kept solution takes as objects, and in the result and its table."""
_MOST_KEPT_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Outline:
    """What is known of a problem, or of a family's problems, without drawing any."""

    field: str
    type: str
    sizes: tuple[int, int]
    labels: list[Label] | None = None
    colors: int | None = None
    planted: bool = False
    terms: float = 0

    @classmethod
    def of(cls, problem: Problem, field: str = "") -> Self:
        colors, planted = (
            (problem.colors, bool(problem.planted)) if isinstance(problem, Coloring) else (None, False)
        )
        return cls(
            field, problem.type, (problem.n, problem.n), problem.labels, colors, planted, len(problem.pairs)
        )

    @property
    def values(self) -> range:
        """What a variable may be."""
        return range(-1, 2, 2) if self.type == "ising" else range(self.colors or 2)


class FitCheck:
    def __init__(
        self, load_problem: Callable[[str], Problem], find_initialization: Callable[[str], Initialization]
    ) -> None:
        self._load_problem, self.find_initialization = load_problem, find_initialization
        self._outlines: dict[str, Outline] = {}
        self._labels: dict[tuple[Label, ...], list[Label]] = {}

    def stored_outline(self, id: str, problem: Problem | None = None) -> Outline:
        """Each problem is loaded once and let go, and problems with the same labels share them."""
        if id not in self._outlines:
            outline = Outline.of(problem or self._load_problem(id))
            labels = outline.labels and self._labels.setdefault(tuple(outline.labels), outline.labels)
            self._outlines[id] = replace(outline, labels=labels)
        return self._outlines[id]

    def check(self, spec: JobSpec) -> None:
        if isinstance(spec, Sample):
            limits().check_size(problems=spec.count, field="problems")
            self.kept_samples(spec)
            _check_memory(spec, outlines := self.problem_outlines(spec))
            if spec.neural:
                check_network(spec.neural, self._stored(spec.neural.initialization), outlines)
            return
        if isinstance(spec, Study) and spec.samplers:
            for ensemble, sampler in product(spec.panels, spec.samplers):
                self.check(spec.sampling_job(ensemble, sampler, spec.betas[0]))
            return
        if isinstance(spec, MetaTrain) and spec.sampler:
            if spec.search is True:
                raise InvalidInputError("search: a sampler's start has no search to train; leave it out")
            if spec.network != "auto":
                raise InvalidInputError("network: that names a wavefunction; a sampler's is sampler.network")
            outlines = list(self.outlines(spec.ensemble, "ensemble"))
            check_meta_training(spec, self._stored(spec.initialization), outlines)
            return
        if isinstance(spec, Study):
            for ensemble in spec.panels:
                _refuse_colorings(self.outlines(ensemble, "ensemble"), "a study")
            for ensemble, start in product(spec.panels, spec.curves):
                self.check(
                    spec.training_job(ensemble, start.train)
                    if start.train
                    else spec.tuning_job(ensemble, start.initialization)
                )
            return
        if isinstance(spec, FineTune):
            limits().check_size(problems=sum(map(count_of, spec.problems)), field="problems")
            outlines = self.problem_outlines(spec)
            classical = [outline for outline in outlines if outline.type != "pauli"]
            _check_states("initial_solutions", spec.initial_solutions or [], classical)
            self._check_kept(spec)
            _check_fixed(spec, self._stored(spec.initialization), outlines)
            _check_update(spec, self._stored(spec.initialization), outlines)
            _check_quantum(spec, [outline for outline in outlines if outline.type == "pauli"])
            if not spec.refine or spec.initialization not in NOT_STORED:
                _refuse_colorings(outlines, "a stored initialization, or refine set to false,")
        else:
            field, subject = (
                ("problem", spec.problem) if isinstance(spec, Match) else ("ensemble", spec.ensemble)
            )
            outlines = list(self.outlines(subject, field))
            _refuse_colorings(outlines, spec.kind)
        if not isinstance(spec, Match):
            _check_samples(spec, outlines)
        _check_memory(spec, outlines)
        if isinstance(spec, MetaTrain) and len({outline.type == "pauli" for outline in outlines}) > 1:
            raise InvalidInputError("ensemble: one start cannot serve both pauli and classical problems")
        if isinstance(spec, MetaTrain) and spec.network == "deep" and outlines[0].type != "pauli":
            raise InvalidInputError("network: deep is for pauli problems, and the ensemble has none")
        if isinstance(spec, MetaTrain) and spec.search is True and outlines[0].type == "pauli":
            raise InvalidInputError("search: pauli problems have no search to train; leave it out")
        if isinstance(spec, MetaTrain) and not spec.conditioned:
            _check_alike(outlines)
        if spec.initialization not in NOT_STORED:
            _check_start(spec, self.find_initialization(spec.initialization), outlines)

    def _check_kept(self, spec: FineTune) -> None:
        """A job holds the runners-up of all its problems until it ends."""
        needed = sum(
            count_of(entry)
            * max(_runners_up_bytes(spec.keep, outline) for outline in self.outlines(entry, ""))
            for entry in (spec.problems if spec.keep > 1 else ())
        )
        if needed > (limit := min(_MOST_KEPT_BYTES, limits().job_bytes)):
            raise TooLargeError(
                f"keep: the solutions would take about {needed / 2**30:,.1f} GiB, and the limit is "
                f"{limit / 2**30:g} GiB; lower keep, or give each job fewer problems"
            )

    def _stored(self, ref: str) -> Initialization | None:
        return None if ref in NOT_STORED else self.find_initialization(ref)

    def kept_samples(self, spec: Sample) -> Kept:
        """What the job keeps, which follows from the sizes of its problems."""
        return _check_sampling(spec, self.problem_outlines(spec))

    def problem_outlines(self, spec: FineTune | Sample) -> list[Outline]:
        if isinstance(spec, Sample) and spec.problem:
            return list(self.outlines(spec.problem, "problem"))
        named = enumerate(spec.problems or ())
        return [outline for index, entry in named for outline in self.outlines(entry, f"problems.{index}")]

    def outlines(self, subject: Problem | ProblemRef | Draw | Ensemble, field: str) -> Iterator[Outline]:
        if isinstance(subject, ProblemRef):
            yield replace(self.stored_outline(subject.id), field=field)
        elif isinstance(subject, Problem):
            yield Outline.of(subject, field)
        elif isinstance(subject, Draw):
            yield from self.outlines(subject.ensemble, f"{field}.ensemble")
        elif isinstance(subject, Generated):
            colors, planted = getattr(subject, "colors", None), isinstance(subject, PlantedColoring)
            limits().check_size(subject.sizes()[1], subject.terms(), field=field)
            yield Outline(
                field, subject.problem_type, subject.sizes(), None, colors, planted, subject.terms()
            )
        elif isinstance(subject, OwnProblems):
            for index, entry in enumerate(subject.problems):
                yield from self.outlines(entry, f"{field}.problems.{index}")
        else:
            for base in self.outlines(subject.origin, f"{field}.base"):
                if base.colors:
                    raise InvalidInputError(f"{base.field}: a colouring has no weights to perturb")
                flips = _flips(subject, base) if isinstance(subject, PerturbedGraph) else 0
                yield replace(base, field=field, terms=base.terms + flips)


def _runners_up_bytes(keep: int, outline: Outline) -> int:
    n = outline.sizes[1]
    kept = 1 if outline.type == "pauli" else min(kept_solutions(keep, n), len(outline.values) ** min(n, 32))
    return (kept - 1) * (_SOLUTION_BYTES + _BYTES_PER_KEPT_VARIABLE * n)


def _check_quantum(spec: FineTune, outlines: list[Outline]) -> None:
    settings = spec.quantum
    if not outlines and settings != QuantumSettings():
        raise InvalidInputError("quantum: these settings are for pauli problems, and the job has none")
    for outline in outlines:
        (fewest, most), held = outline.sizes, settings.magnetization
        if settings.exact is True and most > MAX_EXACT_SPINS:
            raise TooLargeError(f"quantum.exact: {outline.field} has more than {MAX_EXACT_SPINS} spins")
        if held != "auto" and (abs(held) > fewest or (held - fewest) % 2 or fewest < most):
            raise InvalidInputError(
                f"quantum.magnetization: {outline.field} needs one size n, and one of -n, -n + 2, ..., n"
            )
        for name, strings in settings.observables.items():
            if (last := max(site for _, sites, _ in strings for site in (0, *sites))) >= fewest:
                raise InvalidInputError(
                    f"quantum.observables: {name!r} has the site {last}, which {outline.field} lacks"
                )


def _check_samples(spec: FineTune | MetaTrain, outlines: list[Outline]) -> None:
    by_default = spec.optimizer == "auto" and any(outline.type == "pauli" for outline in outlines)
    if (by_default or isinstance(spec.optimizer, StochasticReconfiguration)) and (
        unless_auto(spec.samples) or 0
    ) > MAX_SR_SAMPLES:
        raise TooLargeError(
            f"samples: sr takes at most {MAX_SR_SAMPLES:,} samples, as its memory is their square"
        )


def _check_memory(spec: FineTune | MetaTrain | Match | Sample, outlines: list[Outline]) -> None:
    """Refuse what cannot fit. This counts only what the request fixes; the worker counts the rest."""
    for outline in outlines:
        n, needed, advice = outline.sizes[0], BYTES_PER_TERM * outline.terms, "use smaller problems"
        if isinstance(spec, Sample):
            own, fields = n * spec.width * len(spec.betas or [0]), "chains or betas"
        elif isinstance(spec, Match):
            own, fields = 4 * n * (unless_auto(spec.hidden) or 0), "hidden"
        else:
            hidden, samples = unless_auto(spec.hidden) or 0, unless_auto(spec.samples) or 0
            # With `steps` left to `auto`, a network that does not fit is skipped.
            optional = isinstance(spec, FineTune) and spec.refine and spec.steps in ("auto", 0)
            own = 0 if optional else 24 * n * hidden + 8 * (n + hidden) * samples
            fields = "hidden or samples"
        if needed + own > limits().job_bytes:
            raise TooLargeError(
                f"{outline.field}: this needs at least {(needed + own) / 2**30:,.1f} GiB, and the limit for "
                f"a job is {limits().max_job_memory_gb:g} GiB (METAVMC_MAX_JOB_MEMORY_GB); "
                + (f"lower {fields}" if own > needed else advice)
            )


def _flips(ensemble: PerturbedGraph, base: Outline) -> float:
    """How many pairs the noise changes, if the base is a graph that it can take."""
    n = base.sizes[1]
    if base.type != "maxcut":
        raise InvalidInputError(
            f"{base.field}: this is no graph but of type {base.type}; use perturbed_weights"
        )
    if ensemble.n not in (None, n):
        raise InvalidInputError(f"{base.field}: it has {n} vertices, but n is {ensemble.n}; leave n out")
    if (flips := ensemble.flip_probability * n * (n - 1) / 2) > (most := limits().max_terms):
        raise TooLargeError(
            f"{base.field}: sigma changes {flips:,.0f} pairs, past the limit of {most:,}; lower it"
        )
    return flips


def _check_alike(outlines: list[Outline]) -> None:
    """One set of weights must fit every problem, whichever of them lends it its labels."""
    first = outlines[0]
    labels = next((outline.labels for outline in outlines if outline.labels), None)
    for outline in outlines:
        if any(misfit(first.sizes[0], labels, n, outline.labels) for n in outline.sizes):
            raise InvalidInputError(
                f"{outline.field}: one set of weights needs the same variables in every problem; "
                "set conditioned to true"
            )


def _check_start(spec: FineTune | Match | MetaTrain, start: Initialization, outlines: list[Outline]) -> None:
    if isinstance(spec, MetaTrain) and spec.conditioned != start.conditioned:
        raise InvalidInputError(
            f"conditioned: must be {str(start.conditioned).lower()} to go on from {start.label}"
        )
    if isinstance(spec, MetaTrain):
        if spec.network not in ("auto", start.network):
            raise InvalidInputError(f"network: must be {start.network} to go on from {start.label}")
        if start.network == "deep" and spec.against_deep:
            raise InvalidInputError(f"initialization: {start.label} is deep, and {spec.against_deep}")
    if isinstance(spec, FineTune) and start.quantum and spec.quantum.network not in ("auto", start.network):
        raise InvalidInputError(f"quantum.network: {start.label} is a start for {start.network}")
    if (not start.conditioned or start.network == "deep") and spec.hidden not in ("auto", start.hidden):
        raise InvalidInputError(f"hidden: {start.label} has {start.hidden} hidden units; leave hidden out")
    for outline in outlines:
        for n in outline.sizes:
            if reason := start.misfit(outline.type, n, outline.labels):
                raise InvalidInputError(
                    f"initialization: {start.label} does not fit {outline.field}: {reason}"
                )


def _check_fixed(spec: FineTune, start: Initialization | None, outlines: list[Outline]) -> None:
    if not spec.fixed:
        return
    if start and not start.conditioned:
        raise InvalidInputError(
            f"fixed: {start.label} has weights for all variables; use a conditioned start"
        )
    for outline in outlines:
        if outline.type == "pauli":
            raise InvalidInputError(f"fixed: {outline.field} is a pauli problem, whose spins have no values")
        if isinstance(reason := line_up(spec.fixed, outline.sizes[0], outline.labels, outline.values), str):
            raise InvalidInputError(f"fixed: {reason} ({outline.field})")


def _check_update(spec: FineTune, start: Initialization | None, outlines: list[Outline]) -> None:
    if not spec.update:
        return
    if start is None or (spec.update is True and start.name == BUILTIN):
        raise InvalidInputError(
            "update: name a start of your own in initialization, or give update the name of a new one"
        )
    if other := next((outline for outline in outlines if outline.type in ("pauli", "coloring")), None):
        raise InvalidInputError(f"update: a start keeps no answers to {other.type} problems")


def _check_states(field: str, states: Sequence[GivenSolution], outlines: list[Outline]) -> None:
    """Each must fit at least one of the problems."""
    for index, state in enumerate(states):
        reasons = []
        for outline in outlines:
            fewest, most = outline.sizes
            if isinstance(state, list) and not fewest <= len(state) <= most:
                continue
            n = len(state) if isinstance(state, list) else most
            if not isinstance(reason := line_up(state, n, outline.labels, outline.values), str):
                break
            reasons.append(reason)
        else:
            lack = f"{len(state)} variables" if isinstance(state, list) else "a solution to start from"
            raise InvalidInputError(f"{field}.{index}: {reasons[0] if reasons else f'no problem has {lack}'}")


def _refuse_colorings(outlines: Iterable[Outline], needer: str) -> None:
    for outline in outlines:
        if outline.colors:
            raise InvalidInputError(
                f"{outline.field}: {needer} needs a wavefunction over spins, and a colouring has none; "
                "a plain fine_tune job searches colourings, and a sample job draws them"
            )


def _check_sampling(spec: Sample, outlines: list[Outline]) -> Kept:
    sizes = {n for outline in outlines for n in outline.sizes}
    for outline in outlines:
        if outline.type == "pauli":
            raise InvalidInputError(
                f"{outline.field}: a pauli problem has no Boltzmann weight; tune it, and sample its `state`"
            )
        if (outline.colors or 0) > MAX_SAMPLED_COLORS:
            raise TooLargeError(f"{outline.field}: sampling takes at most {MAX_SAMPLED_COLORS} colours")
        if spec.initial_states == "planted" and not outline.planted:
            raise InvalidInputError(f"initial_states: {outline.field} has no planted state")
        if isinstance(spec.initial_states, list):
            _check_states("initial_states", spec.initial_states, [outline])
    if len(sizes) > 1 and (spec.keep == "states" or isinstance(spec.initial_states, list)):
        raise InvalidInputError("problems: to keep states, or to give initial_states, all must have one size")
    return spec.kept(min(sizes) if len(sizes) == 1 else None)
