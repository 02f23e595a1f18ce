"""The study job: starts compared side by side, and the child jobs that this takes."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from metavmc.spec.base import Request, Text
from metavmc.spec.ensembles import Draws, Ensemble, mentions_pauli
from metavmc.spec.optimizers import Optimizer
from metavmc.spec.quantum import QuantumSettings
from metavmc.spec.sampler_studies import SAMPLER_PRESETS, StudySampler
from metavmc.spec.sampling import Beta, Sample
from metavmc.spec.settings import Auto, JobBase, Samples
from metavmc.spec.starts import BUILTIN, StartRef
from metavmc.spec.tuning import FineTune, MetaTrain, Training, with_quantum_defaults


class StudyStart(Request):
    """One curve of a study: a stored start, or one that is first trained on the study's ensemble."""

    label: Text
    initialization: StartRef = "random"
    train: Training | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in_names(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        if isinstance(train := data.get("train"), Training):
            train = train.model_dump(exclude_unset=True)
        if not isinstance(train, dict):
            return {"label": data.get("initialization")} | data
        # Under the name `default`, it would pass for the newest version of the user's own start.
        return {"label": "trained"} | data | {"train": {"name": "study"} | train}

    @model_validator(mode="after")
    def _check_one_origin(self) -> Self:
        if self.train and self.initialization != "random":
            raise ValueError("give either initialization or train; to go on from a start, name it in train")
        return self


def _as_study_start(start: str | StudyStart) -> StudyStart:
    return StudyStart(label=start, initialization=start) if isinstance(start, str) else start


def _for_pauli(start: object) -> object:
    if isinstance(start, dict) and isinstance(start.get("train"), dict):
        return start | {"train": with_quantum_defaults(start["train"])}
    return start


def _paper(label: str, **training: object) -> dict[str, object]:
    settings = {"name": f"figure1-{label.lower()}", "conditioned": False, "initialization": "random"}
    return {"label": label, "train": settings | training}


_PRESETS: dict[str, dict[str, object]] = SAMPLER_PRESETS | {
    "figure1": {
        "ensembles": [{"type": "perturbed_graph", "n": 50, "sigma": sigma} for sigma in (0.3, 0.5, 0.7)],
        "starts": [
            {"label": "Random"},
            _paper("Pretrain", algorithm="pretrain", tasks=1, outer_steps=300),
            _paper("foMAML", algorithm="fomaml"),
            _paper("MAML", algorithm="maml"),
            _paper("Conditioned", conditioned=True, initialization="auto"),
        ],
        "reference": "sdp",
    }
}
_SAMPLER_DEFAULTS: dict[str, object] = {
    "count": 4,
    "samplers": [{"label": method, "method": method} for method in ("local", "parallel_tempering")],
}


class Study(JobBase):
    """Compare starts by their learning curves, or samplers, on the same unseen problems."""

    kind: Literal["study"] = "study"
    preset: Literal["figure1", "ea2d", "ea3d", "coloring"] | None = None
    """Fills in what the request leaves out. `figure1` is the paper's experiment; the rest are of samplers."""
    ensemble: Ensemble | None = None
    ensembles: Annotated[list[Ensemble], Field(max_length=12)] = []
    """In place of `ensemble`: one panel for each."""
    starts: Annotated[
        list[Annotated[StartRef | StudyStart, AfterValidator(_as_study_start)]],
        Field(min_length=1, max_length=10),
    ] = Field(default=["random", BUILTIN, {"train": {}}], validate_default=True)
    count: Annotated[int, Field(ge=2, le=1000)] = 32
    """Problems drawn from each ensemble. For samplers the default is 4."""
    steps: Annotated[int, Field(ge=0, le=2000)] = 300
    samples: Samples | Auto = "auto"
    optimizer: Optimizer | Auto = "auto"
    reference: Literal["best", "sdp", "none"] = "best"
    """What divides each problem's mean value: the best value that a full solve finds, or the SDP bound."""
    samplers: Annotated[list[StudySampler], Field(max_length=10)] = []
    """Compare these in place of `starts`, each at each of the `betas`."""
    betas: Annotated[list[Beta], Field(max_length=32)] = []
    """With these alone, the samplers are local moves and parallel tempering."""

    @property
    def panels(self) -> list[Ensemble]:
        return [self.ensemble] if self.ensemble else self.ensembles

    @property
    def curves(self) -> list[StudyStart]:
        return [_as_study_start(start) for start in self.starts]

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        preset = _PRESETS.get(str(data.get("preset")), _SAMPLER_DEFAULTS if data.get("betas") else {})
        if not data.get("betas") and mentions_pauli([data.get("ensemble"), data.get("ensembles")]):
            starts = data.get("starts", preset.get("starts", ["random", {"train": {}}]))
            data = data | {"starts": list(map(_for_pauli, starts)) if isinstance(starts, list) else starts}
        return preset | ({"ensembles": []} if data.get("ensemble") else {}) | data

    @model_validator(mode="after")
    def _check_subjects(self) -> Self:
        if bool(self.ensemble) == bool(self.ensembles):
            raise ValueError("give one of ensemble, ensembles and preset")
        if len({start.label for start in self.curves}) < len(self.starts):
            raise ValueError("each of the starts needs a label of its own")
        if bool(self.samplers) != bool(self.betas):
            raise ValueError("samplers and betas go together")
        if len({sampler.label for sampler in self.samplers}) < len(self.samplers):
            raise ValueError("each of the samplers needs a label of its own")
        if self.samplers and (unused := self._settings_for_starts()):
            raise ValueError(f"{unused[0]} is for a study of starts, and betas make this one of samplers")
        for sampler in self.samplers:
            self.sampling_job(self.panels[0], sampler, 0)
        return self

    def _settings_for_starts(self) -> list[str]:
        """By value, since a recorded request has every field."""
        names = ("steps", "samples", "optimizer", "reference")
        changed = [name for name in names if getattr(self, name) != Study.model_fields[name].default]
        own_starts = [start.label for start in self.curves] != ["random", BUILTIN, "trained"]
        return changed + ["starts"] * own_starts

    def sampling_job(self, ensemble: Ensemble, sampler: StudySampler, beta: float) -> Sample:
        settings = {name: value for name, value in sampler if name != "label"}
        problems = [Draws(ensemble=ensemble, count=self.count)]
        return Sample(**self._inherited(), **settings, problems=list(problems), betas=[beta], keep="nothing")

    def training_job(self, ensemble: Ensemble, training: Training) -> MetaTrain:
        return MetaTrain(**self._inherited(), **dict(training), ensemble=ensemble, search=False)

    def tuning_job(self, ensemble: Ensemble, initialization: str, quantum: bool = False) -> FineTune:
        return FineTune(
            **self._inherited(),
            problems=[Draws(ensemble=ensemble, count=self.count)],
            initialization=initialization,
            steps=self.steps,
            samples=self.samples,
            optimizer=self.optimizer,
            refine=False,
            bound=False,
            quantum=QuantumSettings(restarts=1, exact=False) if quantum else QuantumSettings(),
        )

    def reference_job(self, ensemble: Ensemble, quantum: bool) -> FineTune:
        problems, start = self.tuning_job(ensemble, "auto").problems, "auto" if quantum else BUILTIN
        return FineTune(
            **self._inherited(), problems=problems, initialization=start, bound=self.reference == "sdp"
        )

    def _inherited(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in JobBase.model_fields}
