"""Pauli operators as users write them: lists of `[letters, sites, coefficient]`."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, BeforeValidator, Field, GetCoreSchemaHandler, StringConstraints
from pydantic_core import core_schema

from metavmc.spec.base import Coefficient
from metavmc.spec.terms import Terms

AXES = "XYZ"
MAX_SPINS = 4096
"""A network has at least n * n weights."""


def _real(value: object) -> object:
    """Qiskit's coefficients are complex numbers, even those of a Hermitian operator."""
    if not isinstance(value, complex | np.complexfloating):
        return value
    number = complex(value)
    if abs(number.imag) > 1e-12 * abs(number.real):
        raise ValueError("a coefficient must be real, or the operator is not Hermitian")
    return number.real


def _without_identities(term: tuple[str, list[int], float]) -> tuple[str, list[int], float]:
    letters, sites, value = term
    if len(letters) != len(sites) or len(set(sites)) < len(sites):
        raise ValueError("a term needs one site for each letter, and no site twice")
    kept = [(letter, site) for letter, site in zip(letters.upper(), sites, strict=True) if letter != "I"]
    return "".join(letter for letter, _ in kept), [site for _, site in kept], value


PauliString = Annotated[
    tuple[
        Annotated[str, StringConstraints(pattern="^[IXYZixyz]*$")],
        list[Annotated[int, Field(ge=0, lt=MAX_SPINS)]],
        Annotated[Coefficient, BeforeValidator(_real)],
    ],
    AfterValidator(_without_identities),
]
"""Such as `["ZZ", [0, 1], -1]`. These are the entries of Qiskit's sparse lists."""


def _two_local(term: PauliString) -> PauliString:
    if len(term[0]) > 2:
        raise ValueError("a Hamiltonian's term acts on one or two sites")
    if not term[0]:
        raise ValueError("a constant belongs in offset")
    return term


class PauliTerms(Terms):
    """One- and two-site terms. The index `3 * site + axis` names a matrix, and `rows == cols` is a field."""

    @classmethod
    def of_strings(cls, strings: Sequence[PauliString]) -> Self:
        first, second = (
            [3 * sites[end] + AXES.index(letters[end]) for letters, sites, _ in strings] for end in (0, -1)
        )
        return cls.of(first, second, [value for _, _, value in strings])

    @classmethod
    def of_groups(cls, *groups: tuple[str, ArrayLike, ArrayLike, ArrayLike]) -> Self:
        """From groups `(letter, sites, partners, coefficients)`. A field's partner is its own site."""
        first, second = (
            np.concatenate([3 * np.asarray(group[end]) + AXES.index(group[0]) for group in groups])
            for end in (1, 2)
        )
        return cls.of(first, second, np.concatenate([np.asarray(group[3]) for group in groups]))

    def to_strings(self) -> list[PauliString]:
        return [
            (AXES[i % 3], [i // 3], value) if i == j else (AXES[i % 3] + AXES[j % 3], [i // 3, j // 3], value)
            for i, j, value in self.to_list()
        ]

    @classmethod
    def __get_pydantic_core_schema__(cls, _: type, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        def validate(value: Any, as_strings: core_schema.ValidatorFunctionWrapHandler) -> PauliTerms:
            if isinstance(value, Terms):
                return cls(**vars(value))
            return cls.of_strings(as_strings(value))

        term = Annotated[PauliString, AfterValidator(_two_local)]
        strings = core_schema.list_schema(handler.generate_schema(term), fail_fast=True)
        return core_schema.json_or_python_schema(
            json_schema=core_schema.no_info_after_validator_function(cls.of_strings, strings),
            python_schema=core_schema.no_info_wrap_validator_function(validate, strings),
            serialization=core_schema.plain_serializer_function_ser_schema(
                cls.to_strings, return_schema=strings
            ),
        )
