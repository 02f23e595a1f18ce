"""Whether a sampler's network, new or stored, fits its problems."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from metavmc.errors import InvalidInputError
from metavmc.spec.neural import SPIN_NETWORKS, NetworkChoice
from metavmc.spec.optimizers import StochasticReconfiguration
from metavmc.spec.starts import Initialization, is_reordering
from metavmc.spec.tuning import MetaTrain

if TYPE_CHECKING:
    from metavmc.spec.fit import Outline


def check_network(choice: NetworkChoice, stored: Initialization | None, outlines: list["Outline"]) -> None:
    for outline in outlines:
        if outline.type == "pauli":
            raise InvalidInputError(f"{outline.field}: a pauli problem has no Boltzmann weight")
        if outline.colors and choice.network in SPIN_NETWORKS:
            raise InvalidInputError(
                f"network: {choice.network} is for spins, and {outline.field} is a colouring"
            )
    largest = max((outline.sizes[1] for outline in outlines), default=0)
    if (size := getattr(choice, "block_size", None)) and size >= largest:
        raise InvalidInputError(
            f"neural.block_size: one block of {size} would hold all {largest} variables; "
            "lower it, or leave it out for global moves"
        )
    if stored and (reason := _misfit(choice, stored, outlines)):
        raise InvalidInputError(f"initialization: {stored.label} does not fit: {reason}")


def _misfit(choice: NetworkChoice, stored: Initialization, outlines: list["Outline"]) -> str | None:
    if (info := stored.sampler) is None:
        return "it is a wavefunction, and no sampler's network"
    for name in ("network", "depth", "width", "block_size"):
        if getattr(choice, name, None) not in (None, "auto", own := getattr(info, name)):
            return f"its {name} is {own}; leave {name} out"
    if info.block_size and getattr(choice, "training", "variational") == "variational":
        return "its blocks can only be fitted by likelihood"
    for outline in outlines:
        if outline.colors != info.colors:
            return f"it is for {f'{info.colors} colours' if info.colors else 'spins'}, unlike {outline.field}"
        if not stored.conditioned and outline.sizes != (stored.n, stored.n):
            return f"it is for {stored.n} variables, unlike {outline.field}"
        if is_reordering(stored.labels, outline.labels):
            return f"it has the variables of {outline.field} in another order"
    return None


def has_map(choice: NetworkChoice, outlines: Iterable["Outline"]) -> bool:
    """Whether a conditioned start can be learned for this network on these problems."""
    return choice.network in ("auto", "twobo") and not any(outline.colors for outline in outlines)


def check_meta_training(spec: MetaTrain, stored: Initialization | None, outlines: list["Outline"]) -> None:
    assert spec.sampler
    check_network(spec.sampler, stored, outlines)
    if spec.hidden != "auto" or isinstance(spec.optimizer, StochasticReconfiguration):
        raise InvalidInputError(
            "sampler: its size is sampler.width, not hidden, and its optimizer adam or sgd"
        )
    if spec.sampler.network == "curie_weiss":
        raise InvalidInputError("sampler: curie_weiss has no weights to learn")
    if stored and stored.conditioned != spec.conditioned:
        raise InvalidInputError(f"conditioned: must be {str(stored.conditioned).lower()} for {stored.label}")
    if spec.conditioned:
        if not has_map(spec.sampler, outlines):
            raise InvalidInputError(
                "conditioned: a map is learned for twobo on spins; set conditioned to false"
            )
    elif len({(n, outline.colors) for outline in outlines for n in outline.sizes}) > 1:
        raise InvalidInputError("ensemble: one set of weights needs one size and one number of colours")
    elif other := next((each for each in outlines if is_reordering(each.labels, outlines[0].labels)), None):
        raise InvalidInputError(
            f"{other.field}: one set of weights needs the variables in the order of {outlines[0].field}"
        )
