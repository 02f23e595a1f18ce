"""Small problems of every type and scale, and their values in rational arithmetic."""

from fractions import Fraction
from itertools import product

import numpy as np
from hypothesis import strategies as st

from metavmc.spec.problems import Ising, MaxCut, Qubo
from metavmc.spec.terms import Terms

KINDS = ("maxcut", "ising", "qubo_min", "qubo_max")
WEIGHTS = {
    "unit": lambda random, size: np.ones(size),
    "signs": lambda random, size: random.choice([-1.0, 1.0], size),
    "integers": lambda random, size: random.integers(-9, 10, size) * 3.0,
    "quarters": lambda random, size: random.integers(-9, 10, size) / 4,
    "tenths": lambda random, size: random.integers(-9, 10, size) / 10,
    "normal": lambda random, size: random.normal(size=size),
    "tiny": lambda random, size: random.normal(size=size) * 1e-300,
    "subnormal": lambda random, size: random.integers(-3, 4, size) * 5e-324,
    "huge": lambda random, size: random.normal(size=size) * 1e90,
    "two_scales": lambda random, size: random.choice([-1e20, -2, -1, 1, 3, 1e20], size),
    "all_scales": lambda random, size: random.normal(size=size) * 10.0 ** random.integers(-200, 90, size),
}


def draw_problem(kind, n, density, weights, seed=0, offset=0.0):
    random = np.random.default_rng(seed)
    rows, cols = np.nonzero(np.triu(random.random((n, n)) < density, 0 if "qubo" in kind else 1))
    terms = Terms.of(rows, cols, WEIGHTS[weights](random, len(rows)))
    if kind == "maxcut":
        return MaxCut(n=n, edges=terms)
    if kind == "ising":
        fields = WEIGHTS[weights](random, n) * (random.random(n) < density)
        return Ising(n=n, couplings=terms, fields=fields.tolist() if seed % 3 else None, offset=offset)
    return Qubo(n=n, terms=terms, offset=offset, sense=kind[-3:])


def problems(most_variables):
    return st.builds(
        draw_problem,
        st.sampled_from(KINDS),
        st.integers(1, most_variables),
        st.sampled_from([0.15, 0.4, 1.0]),
        st.sampled_from(list(WEIGHTS)),
        st.integers(0, 10**6),
        st.sampled_from([0.0, 0.0, 7.0, -0.1, 1e18]),
    )


def all_solutions(problem):
    return list(product(problem.variable_values, repeat=problem.n))


def exact_score(problem, solution):
    """The objective with no rounding, signed so that higher is better."""
    x, terms = [int(variable) for variable in solution], problem.pairs.to_list()
    if isinstance(problem, MaxCut):
        summands = [weight for i, j, weight in terms if x[i] != x[j]]
    else:
        summands = [problem.offset, *(weight * x[i] * x[j] for i, j, weight in terms)]
        summands += [field * x[i] for i, field in enumerate(getattr(problem, "fields", None) or [])]
    ratios = map(float.as_integer_ratio, summands)
    total = Fraction(sum((above << 1075) >> below.bit_length() for above, below in ratios), 2**1074)
    return total if problem.maximise else -total
