"""How a wavefunction's gradient becomes an update. Rates apply to normalised couplings."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from metavmc.spec.base import Request

MAX_SR_SAMPLES = 8192

Rate = Annotated[float, Field(gt=0, le=1e30)]


class _Optimizer(Request):
    learning_rate: Rate | Literal["auto"] = "auto"
    """`auto` uses the step sizes that the start learned, or else a rate that suits the problem's size."""


class Sgd(_Optimizer):
    type: Literal["sgd"] = "sgd"


class Adam(_Optimizer):
    type: Literal["adam"] = "adam"


class StochasticReconfiguration(_Optimizer):
    type: Literal["sr"] = "sr"
    shift: Annotated[float, Field(ge=1e-6, le=1e6)] | Literal["auto"] = "auto"
    """Added to the diagonal of the quantum geometric tensor. `auto` is 0.1, and less for `pauli` problems."""


Optimizer = Annotated[
    Sgd | Adam | StochasticReconfiguration,
    Field(discriminator="type"),
    BeforeValidator(lambda value: {"type": value} if isinstance(value, str) else value),
]
