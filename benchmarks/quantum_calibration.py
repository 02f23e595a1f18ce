"""How far a ground state's verdict can be trusted: default jobs that are too large to diagonalise.

A run is wrong if its energy is off by more than 0.1% of the scale, or any reported observable by more than 5
of its error bars. No wrong run may be converged, and no converged one may have an error of 0.02 or more.

    python -m benchmarks.quantum_calibration
"""

import argparse
import re
import sys
from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

import numpy as np
from tests.engine.quantum.exact_states import diagonalised, of_occupations, rydberg_chain, xy_chain

import metavmc

WRONG = 5
STRONGER = {"tolerance": 2e-3}
"""For a named network. It stops early, so the checks have more to catch."""


def ising_chain(rng, sizes, fields, **more):
    return xy_chain(1.0, np.full(rng.integers(*sizes), rng.uniform(*fields)), **more)


def random_chain(rng, couplings, fields, sizes=(20, 41)):
    n = rng.integers(*sizes)
    return xy_chain(rng.uniform(*couplings, n - 1), rng.uniform(*fields, n))


def weak_link(rng):
    couplings = np.ones(rng.integers(19, 32))
    couplings[rng.integers(3, len(couplings) - 3)] = 10 ** rng.uniform(-3, -0.5)
    return xy_chain(couplings, np.full(len(couplings) + 1, rng.uniform(0.2, 0.7)))


def two_scales(rng):
    """One end of the chain has terms that are far larger."""
    n = rng.integers(20, 33)
    scales = np.where(np.arange(n) < rng.integers(2, n - 4), 10 ** rng.uniform(0.5, 3), 1.0)
    return xy_chain(scales[1:], scales * rng.choice([0.5, 2]))


def field_terms(letter, strengths):
    return [(letter, [site], -float(strength)) for site, strength in enumerate(strengths)]


def lattice(rng, coupling, drive, fields, steps=((0, 1), (1, 0))):
    """An Ising model on a periodic 3 x 6 lattice."""
    sites = np.arange(18).reshape(3, 6)
    pairs = [pair for step in steps for pair in enumerate(np.roll(sites, step, (0, 1)).ravel().tolist())]
    terms = [("ZZ", list(pair), coupling) for pair in pairs] + field_terms("X", [rng.uniform(*drive)] * 18)
    return diagonalised(18, terms + field_terms("Z", fields))


def dimers(rng):
    """A Heisenberg chain whose bonds are strong and weak in turn, with some disorder."""
    bonds = np.where(np.arange(17) % 2, rng.uniform(0.1, 0.6), 1) * rng.uniform(0.8, 1.2, 17)
    return diagonalised(18, [(2 * axis, [i, i + 1], j) for i, j in enumerate(bonds) for axis in "XYZ"])


def glass(rng, n, drive):
    terms = [("ZZ", list(pair), rng.normal() / n**0.5) for pair in combinations(range(n), 2)]
    terms += field_terms("Z", rng.normal(0, 0.2, n))
    return diagonalised(n, terms + field_terms("X", [drive] * n * bool(drive)))


def one_hot(rng):
    """A driven QUBO whose penalties allow one bit in each group of three."""
    penalty, pairs = 10 ** rng.uniform(0.5, 2), combinations(range(18), 2)
    couplings = {(i, k): 2 * penalty if i // 3 == k // 3 else 0.3 * rng.normal() for i, k in pairs}
    return diagonalised(18, *of_occupations(rng.normal(size=18) - penalty, couplings, -rng.uniform(0.2, 1)))


def ordered_atoms(rng):
    n, radius = [(17, 1.5), (19, 2.4), (17, 3.4)][rng.integers(3)]
    return diagonalised(*rydberg_chain(n, rng.uniform(2.5, 3.5), radius + rng.uniform(-0.1, 0.1)))


# Gapped means up to the splitting of two mirror images. No family has signs: those are never converged.
GAPPED = {
    "paramagnetic chain": lambda rng: ising_chain(rng, (20, 65), (1.4, 3)),
    "ordered chain": lambda rng: ising_chain(rng, (20, 49), (0.05, 0.7)),
    "large offset, odd units": lambda rng: random_chain(rng, (0.5, 1.5), (1.5, 3)).scaled(
        unit := 10 ** rng.uniform(-6, 6), unit * rng.choice([-1e6, 1e6])
    ),
    "chain with pinned ends": lambda rng: ising_chain(
        rng, (20, 41), [(0.3, 0.7), (1.5, 2.5)][rng.integers(2)], ends=tuple(10 ** rng.uniform(0, 3, 2))
    ),
    "XY chain in a strong field": lambda rng: ising_chain(
        rng, (20, 33), (2.2, 4), across=rng.uniform(0.1, 0.7), axes="XYZ"
    ),
    "blockade, ordered": ordered_atoms,
    "blockade, below the order": lambda rng: diagonalised(
        *rydberg_chain(17, rng.uniform(-1.5, 0), rng.uniform(1.1, 2.6))
    ),
    "3 x 6 Ising in random fields": lambda rng: lattice(rng, -1, (3.5, 5), rng.normal(0, 0.5, 18)),
    "Heisenberg dimers": dimers,
}
HARD = {
    "near-critical chain": lambda rng: ising_chain(rng, (20, 65), (0.85, 1.15)),
    "domain wall": lambda rng: ising_chain(
        rng, (18, 41), (0.2, 0.9), ends=(rng.uniform(0.5, 1.5), -rng.uniform(0.5, 1.5))
    ),
    "disordered chain": lambda rng: random_chain(rng, (0.5, 1.5), (0.5, 1.5)),
    "strong disorder": lambda rng: random_chain(rng, (0, 1), (0, 1), (18, 33)),
    "weak link": weak_link,
    "two scales": two_scales,
    "XX chain in random fields": lambda rng: xy_chain(1.0, rng.normal(0, rng.uniform(1, 4), 18), 1.0, "XYZ"),
    "ferromagnet in a faint field": lambda rng: lattice(rng, -1, (1, 3), [10 ** rng.uniform(-5, -1)] * 18),
    "triangular antiferromagnet": lambda rng: lattice(rng, 1, (0.2, 2), [0] * 18, ((0, 1), (1, 0), (1, 1))),
    "quantum glass": lambda rng: glass(rng, 17, rng.uniform(0.05, 1)),
    "classical glass": lambda rng: glass(rng, 20, 0),
    "blockade, any filling": lambda rng: diagonalised(
        *rydberg_chain(18, rng.uniform(0.3, 3.5), rng.uniform(1.1, 3.5))
    ),
    "driven penalty QUBO": one_hot,
}


class Outcome(NamedTuple):
    converged: bool
    energy_error: float
    deviation: float
    """Of the worst observable, in its error bars."""
    largest_error: float
    seconds: float
    reasons: list[str]

    @property
    def wrong(self):
        return self.energy_error > 1e-3 or self.deviation > WRONG


def trial(family, seed, network, verbose=False):
    solved = family(np.random.default_rng(seed))
    n = solved.problem.n
    named = {f"far {axis}": [(2 * axis, [n // 4, 3 * n // 4], 1)] for axis in "XZ"}
    options = {"observables": named, "network": network} | ({} if network == "auto" else STRONGER)
    job = {"kind": "fine_tune", "problems": [solved.problem], "seed": seed, "quantum": options}
    result = metavmc.run(job, store=metavmc.LocalStore())
    found, quantum = result.problems[0], result.problems[0].quantum
    assert quantum.exact is None
    deviation, name = solved.worst_deviation(quantum, named)
    largest = max(estimate.error for _, estimate, _ in solved.observables(quantum, named))
    outcome = Outcome(
        quantum.converged,
        solved.energy_error(found),
        deviation,
        largest,
        result.timing.compute_seconds,
        quantum.reasons,
    )
    if verbose:
        print(
            f"  seed {seed}, n = {n}, {found.steps} steps, {outcome.seconds:.1f} s: V-score "
            f"{quantum.v_score:.0e}, energy {outcome.energy_error:.0e}, {name} {deviation:.1f}, "
            f"error {largest:.3f}. {' | '.join(quantum.reasons)}",
            flush=True,
        )
    return outcome


def report(name, outcomes):
    trusted = [outcome for outcome in outcomes if outcome.converged]
    cells = [len(outcomes), len(trusted), *(sum(each.wrong for each in own) for own in (outcomes, trusted))]
    for field, form in (("energy_error", ".1e"), ("deviation", ".1f")):
        cells.append(format(max(getattr(each, field) for each in trusted), form) if trusted else "-")
    print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


def report_checks(outcomes):
    """What would change without each check: the runs that it alone kept from converging."""
    print("\n| Check | Failed runs | Alone, on a wrong run | Alone, on a right run |\n" + "|---" * 4 + "|")
    counts = defaultdict(lambda: [0, 0, 0])
    for outcome in outcomes:
        for reason in outcome.reasons:
            name = re.sub(r"^.* is uncertain|-?\d[\d.e+-]*%?", "...", reason.split(";")[0])
            counts[name][0] += 1
            counts[name][1 if outcome.wrong else 2] += len(outcome.reasons) == 1
    for name, cells in counts.items():
        print(f"| {name} | {' | '.join(map(str, cells))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=14, help="for each family")
    parser.add_argument("--seed", type=int, default=300, help="of each family's first run")
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the families' names")
    parser.add_argument("--network", default="auto", help="as in quantum.network")
    parser.add_argument("--verbose", action="store_true", help="a line for each run")
    arguments = parser.parse_args()
    print("| Family | Runs | Converged | Wrong | Wrong and converged | Worst energy | Worst observable |")
    print("|---" * 7 + "|")
    outcomes, seeds = {"gapped": [], "hard": []}, range(arguments.seed, arguments.seed + arguments.runs)
    for (kind, found), families in zip(outcomes.items(), (GAPPED, HARD), strict=True):
        for name in filter(re.compile(arguments.only).search, families):
            found += [trial(families[name], seed, arguments.network, arguments.verbose) for seed in seeds]
            report(name, found[-arguments.runs :])
        report(f"**All {kind}**", found)
    report_checks(outcomes["gapped"] + outcomes["hard"])
    trusted = [outcome for found in outcomes.values() for outcome in found if outcome.converged]
    is_useful = sum(outcome.converged for outcome in outcomes["gapped"]) >= 0.9 * len(outcomes["gapped"])
    sys.exit(int(not is_useful or any(each.wrong or each.largest_error >= 0.02 for each in trusted)))


if __name__ == "__main__":
    main()
