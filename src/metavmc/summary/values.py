"""What a summary's facts and cells hold, and how numbers are rounded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from metavmc.spec.problems import Source
    from metavmc.spec.starts import Estimate, InitializationRef

Value: TypeAlias = "str | float | Number | Styled | Sequence[Value] | None"
"""A sequence is written as one line. A bare float is written with all the digits that there is room for."""

_MOST_DIGITS = 10


@dataclass(slots=True)
class Number:
    """A rounded number, with its error if it has one."""

    value: float
    """Before rounding, for sorting."""
    digits: str | float
    """A bare float where the error is too small to round it by."""
    error: str | None = None


@dataclass(slots=True)
class Styled:
    """A value with a look of its own on a page."""

    content: Value
    style: Literal["strong", "muted", "good", "sentence", "message"] | None = None
    """A `message` is a sentence that may be cut short."""
    badge: Literal["good", "warning", "bad", "plain"] | None = None
    plain: str | None = None
    """What a terminal prints in its place."""
    hint: str | None = None
    start_id: str | None = None
    """Makes it a link to that start."""
    value: float | None = None
    """For sorting."""


def number_text(value: float) -> str:
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e16 else f"{value:.{_MOST_DIGITS}g}"


def estimate(given: "Estimate | None", most_decimals: int | None = None) -> Number | None:
    """The mean and its error, both to the second digit of the error."""
    if given is None:
        return None
    mean, error = given.mean, given.error
    if most_decimals and error < 10 ** (1 - most_decimals):
        decimals = most_decimals
    elif max(1e-9, 1e-9 * abs(mean)) < error < 1e12:
        decimals = max(0, 1 - math.floor(math.log10(error)))
    else:
        return Number(mean, mean, f"{error:.2g}")
    return Number(mean, f"{mean:.{decimals}f}", f"{error:.{decimals}f}")


def fixed(value: float | None, decimals: int) -> Number | None:
    return None if value is None else Number(value, f"{value:.{decimals}f}")


def rounded(value: float | None, digits: int = 3) -> Number | None:
    """To so many significant digits, but with all those before the point."""
    return None if value is None else Number(value, _significant(value, digits))


def percent(share: float | None) -> Number | None:
    return None if share is None else Number(share, _significant(100 * share, 3) + "%")


def _significant(value: float, digits: int) -> str:
    is_whole = value == 0 or 10 ** (digits - 1) - 0.5 <= abs(value) < 1e16
    return f"{value:.0f}" if is_whole else f"{value:#.{digits}g}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def words(name: str) -> str:
    """A name from the API, such as `burn_in`, as words."""
    return name.replace("_", " ").capitalize()


def convergence(converged: bool, hint: str | None = None) -> Styled:
    if converged:
        return Styled("Converged", badge="good", plain="yes", hint=hint)
    return Styled("Not converged", badge="warning", plain="no", hint=hint)


def start_link(start: "InitializationRef | None") -> Styled | None:
    return None if start is None else Styled(start.label, start_id=start.id)


def reading_text(source: "Source | None") -> str | None:
    return None if source is None else " ".join((f"{source.format}.", *source.notes))
