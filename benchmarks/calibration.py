"""How far the verdict can be trusted: sampling jobs with exact answers, most of them rigged to fail.

A run is wrong if its energy, specific heat, free energy, entropy or magnetisation is more than 5 of its
error bars from the exact value. No wrong run may be marked converged.

    python -m benchmarks.calibration
"""

import argparse
import sys
from itertools import combinations
from typing import NamedTuple

import numpy as np
from tests.engine.sampling.boltzmann import curie_weiss, enumerated, ferromagnet, side_by_side, strip

import metavmc
from metavmc.spec.problems import Coloring, Ising, MaxCut, Qubo

CRITICAL = 0.4406868
WRONG = 5
LOCAL = {"method": "local"}
HASTY = {"method": "local", "thin": 1, "effort": 0.1}


def glass(rng, n=14):
    couplings = [(i, j, rng.normal() / n**0.5) for i, j in combinations(range(n), 2)]
    return enumerated(Ising(n=n, couplings=couplings, fields=rng.normal(0, rng.choice([0, 0.2]), n).tolist()))


def cut(rng, n=14):
    return enumerated(MaxCut(n=n, edges=[pair for pair in combinations(range(n), 2) if rng.random() < 0.4]))


def coloring(rng, n=10, density=0.5):
    edges = [pair for pair in combinations(range(n), 2) if rng.random() < density]
    return enumerated(Coloring(n=n, colors=3, edges=edges))


def one_hot(rng, penalty, groups=4, size=4):
    """A QUBO whose penalties allow one bit in each group, and so wall its solutions off from each other."""
    n = groups * size
    terms = [(i, i, rng.normal() - penalty) for i in range(n)]
    terms += [
        (i, j, 2 * penalty if i // size == j // size else 0.3 * rng.normal())
        for i, j in combinations(range(n), 2)
    ]
    return enumerated(Qubo(n=n, terms=terms))


def funnel(rng, n=14):
    """Most starts roll into all -1, but all +1 is deeper: the few spins that want it are outvoted early."""
    fields = np.append(np.full(3, -(n - 3) * rng.uniform(0.4, 0.6)), np.ones(n - 3))
    return enumerated(
        Ising(n=n, couplings=[(i, j, -1.0) for i, j in combinations(range(n), 2)], fields=fields.tolist())
    )


def latch(rng):
    """Three spins that move only together, which single flips cannot do."""
    return enumerated(
        Ising(n=3, couplings=[(0, 1, -40), (1, 2, -40), (0, 2, -40)], fields=[rng.uniform(1, 5), 0, 0])
    )


def either(rng):
    return {
        "method": rng.choice(["local", "parallel_tempering"]).item(),
        "update": rng.choice(["auto", "heat_bath", "metropolis"]).item(),
    }


def neural(rng, effort, **settings):
    sweeps = [0, 1, "auto"][rng.integers(3)]
    return {"method": "neural", "effort": effort, "neural": {"sweeps": sweeps} | settings}


# Each family gives a solved problem, a beta and the job's settings.
WELL_MIXED = {
    "small glass": lambda rng: (glass(rng), rng.uniform(0.2, 1.2), either(rng)),
    "small glass, cold, auto": lambda rng: (glass(rng), rng.uniform(2, 4), {}),
    "Max-Cut, thin 1": lambda rng: (
        cut(rng),
        rng.uniform(0.1, 0.6),
        either(rng) | {"thin": 1, "update": "heat_bath"},
    ),
    "colouring": lambda rng: (coloring(rng), rng.uniform(0.3, 2), either(rng)),
    "16 x 16 ferromagnet": lambda rng: (ferromagnet(16), rng.choice([0.3, CRITICAL, 0.6]), either(rng)),
    "Curie-Weiss in a field, auto": lambda rng: (curie_weiss(60, 0.01), rng.uniform(0.5, 2), {}),
    "20 x 6 glass, 4 chains": lambda rng: (strip(20, 6, rng), rng.uniform(0.3, 1.2), {"chains": 4}),
    "penalty QUBO, auto": lambda rng: (one_hot(rng, 10), rng.uniform(0.5, 1.5), {}),
}
RIGGED = {
    "cold glass, local": lambda rng: (glass(rng), rng.uniform(3, 12), HASTY),
    "on the edge of mixing": lambda rng: (
        glass(rng),
        rng.uniform(1.2, 3),
        HASTY | {"chains": int(rng.choice([4, 16]))},
    ),
    "two unequal wells": lambda rng: (curie_weiss(60, 0.02), rng.uniform(1.1, 2.5), LOCAL | {"effort": 0.03}),
    "all start in the wrong well": lambda rng: (
        curie_weiss(60, 0.05),
        rng.uniform(1.8, 3),
        HASTY | {"chains": (chains := int(rng.choice([4, 16]))), "initial_states": [[1] * 60] * chains},
    ),
    "the deep well is narrow": lambda rng: (funnel(rng), rng.uniform(0.3, 1), HASTY | {"chains": 4}),
    "walls of penalties": lambda rng: (one_hot(rng, rng.uniform(4, 20)), 1.0, HASTY),
    "3 stuck spins among 579": lambda rng: (side_by_side(ferromagnet(24), latch(rng)), 0.25, HASTY),
    "critical, with no burn-in": lambda rng: (
        ferromagnet(int(rng.choice([16, 32]))),
        CRITICAL,
        HASTY | {"burn_in": 0, "draws": int(rng.choice([100, 1000])), "initial_states": "random"},
    ),
    "quenched into stripes": lambda rng: (ferromagnet(32), rng.uniform(0.6, 1), HASTY | {"burn_in": 200}),
    "rare excitations": lambda rng: (ferromagnet(4), rng.uniform(0.9, 2), {"effort": 0.02}),
    "a ladder with gaps": lambda rng: (
        strip(20, 6, rng),
        rng.uniform(2, 4),
        {"method": "parallel_tempering", "ladder": "betas", "betas": [0.3], "thin": 1},
    ),
    "tempering, too short": lambda rng: (
        strip(30, 6, rng),
        rng.uniform(1.5, 5),
        {"method": "parallel_tempering", "thin": 1, "burn_in": 20, "draws": int(rng.choice([200, 1000]))},
    ),
    "frozen colouring": lambda rng: (coloring(rng, density=0.7), rng.uniform(3, 9), HASTY),
    "too few chains or draws": lambda rng: (
        glass(rng),
        4.0,
        HASTY | {"chains": 2, "draws": int(rng.choice([20, 500]))},
    ),
}
NEURAL_WELL_MIXED = {
    "neural moves, alone or mixed": lambda rng: (strip(8, 5, rng), rng.uniform(0.3, 1.5), neural(rng, 0.4)),
    "sequential tempering": lambda rng: (
        coloring(rng) if rng.random() < 0.5 else glass(rng),
        rng.uniform(0.5, 1.5),
        neural(rng, 0.2, stages=3) | {"method": "sequential_tempering"},
    ),
    "block moves": lambda rng: (glass(rng), rng.uniform(0.3, 1), neural(rng, 0.3, block_size=7, steps=100)),
}
NEURAL_RIGGED = {
    "a barely trained network": lambda rng: (
        strip(12, 5, rng),
        rng.uniform(0.5, 3),
        neural(rng, 0.1, steps=int(rng.choice([0, 30, 100]))),
    ),
    "a network in one of two wells": lambda rng: (
        curie_weiss(40, rng.uniform(0.005, 0.04)),
        rng.uniform(1.3, 2.5),
        neural(rng, 0.1, network="made", annealing=0, steps=200, batch=16, learning_rate=0.2),
    ),
    "a network behind walls of penalties": lambda rng: (
        one_hot(rng, rng.uniform(4, 20)),
        1.0,
        neural(rng, 0.1, network="made", annealing=0, steps=250, batch=32, learning_rate=0.3),
    ),
    "a network that misses the narrow well": lambda rng: (funnel(rng), rng.uniform(0.3, 1), neural(rng, 0.1)),
    "a network fitted to few frozen states": lambda rng: (
        coloring(rng, density=0.7) if rng.random() < 0.5 else glass(rng),
        rng.uniform(3, 8),
        neural(
            rng, 0.1, training="likelihood", population=64, samples=64, keep_best=False, learning_rate=0.1
        ),
    ),
}


class Outcome(NamedTuple):
    converged: bool
    deviations: dict

    @property
    def worst(self):
        return max(map(abs, self.deviations.values()))


def trial(family, seed):
    solved, beta, settings = family(np.random.default_rng(seed))
    job = {"kind": "sample", "problem": solved.problem, "seed": seed, "keep": "nothing"} | settings
    temperature = metavmc.run(job | {"betas": [float(beta), *job.get("betas", ())]}).temperatures[0]
    return Outcome(temperature.converged, solved.deviations(temperature))


def report(name, outcomes):
    trusted = [outcome.worst for outcome in outcomes if outcome.converged]
    wrong = sum(outcome.worst > WRONG for outcome in outcomes)
    cells = [len(outcomes), len(trusted), wrong, sum(worst > WRONG for worst in trusted)]
    print(
        f"| {name} | {' | '.join(map(str, cells))} | {f'{max(trusted):.1f}' if trusted else '-'} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=20, help="for each family")
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--only", choices=["classical", "neural"])
    arguments = parser.parse_args()
    groups = {}
    if arguments.only != "neural":
        groups |= {"well mixed": WELL_MIXED, "rigged": RIGGED}
    if arguments.only != "classical":
        groups |= {"neural, well mixed": NEURAL_WELL_MIXED, "neural, rigged": NEURAL_RIGGED}
    print("| Family | Runs | Converged | Wrong | Wrong and converged | Worst converged, in error bars |")
    print("|---" * 6 + "|")
    outcomes, seeds = {kind: [] for kind in groups}, iter(range(arguments.seed, sys.maxsize))
    for (kind, found), families in zip(outcomes.items(), groups.values(), strict=True):
        for name, family in families.items():
            found += [trial(family, next(seeds)) for _ in range(arguments.runs)]
            report(name, found[-arguments.runs :])
        report(f"**All {kind}**", found)
    trusted = [outcome for found in outcomes.values() for outcome in found if outcome.converged]
    print("\nRoot mean square deviation of the converged runs, in error bars; 1 is ideal:")
    for name in dict.fromkeys(name for outcome in trusted for name in outcome.deviations):
        squares = [outcome.deviations[name] ** 2 for outcome in trusted if name in outcome.deviations]
        print(f"  {name}: {np.mean(squares) ** 0.5:.2f}")
    passed = min(
        np.mean([outcome.converged for outcome in outcomes[kind]]) for kind in groups if "well mixed" in kind
    )
    sys.exit(int(passed < 0.9 or any(outcome.worst > WRONG for outcome in trusted)))


if __name__ == "__main__":
    main()
