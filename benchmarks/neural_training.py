"""How good a network gets, and how soon: the critical 16 x 16 ferromagnet, and 2D glasses at one beta."""

from tests.engine.sampling.boltzmann import ferromagnet

import metavmc

CRITICAL = 0.4406868


def trained(problem, beta, **neural):
    job = {
        "kind": "sample",
        "problem": problem,
        "betas": [beta],
        "neural": neural,
        "seed": 0,
        "keep": "nothing",
    }
    result = metavmc.run(job)
    return result.temperatures[0], result.timing


def main():
    solved = ferromagnet(16)
    trained(ferromagnet(4).problem, 0.3, steps=1)
    print("| Ferromagnet | Whole job | Relative error of its free energy | Accepted |\n|---|---|---|---|")
    for name, neural in {
        "Shallow MADE, 2,000 steps": {"network": "made", "steps": 2000},
        "TwoBo, defaults": {},
        "TwoBo, width 8, 6,000 steps": {
            "network": "twobo",
            "width": 8,
            "steps": 6000,
            "learning_rate": 0.015,
        },
    }.items():
        found, timing = trained(solved.problem, CRITICAL, **neural)
        bound, exact = found.network.free_energy, solved.exact(CRITICAL)["free_energy"]
        error = f"{1 - bound.mean / exact:.1e} ± {-bound.error / exact:.0e}"
        print(
            f"| {name} | {timing.compute_seconds:.1f} s | {error} | {found.acceptance['global']:.0%} |",
            flush=True,
        )
    print("\n| Glass, defaults | Training and checks | Accepted |\n|---|---|---|")
    for side, beta in ((10, 1.0), (10, 2.0), (16, 1.0), (16, 2.0)):
        found, timing = trained(
            {"ensemble": {"type": "edwards_anderson", "shape": [side, side]}, "seed": 1}, beta
        )
        cells = f"{timing.stages['train']:.1f} s | {found.acceptance['global']:.0%}"
        print(f"| {side} x {side}, beta {beta:g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
