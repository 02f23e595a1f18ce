"""Effective samples a second of every method, by the slowest observable, with training and burn-in.

A run that its verdict fails gets no figure. `--draws` shows how longer runs repay the training.
"""

import argparse

import metavmc


def glass(*shape):
    return {"type": "edwards_anderson", "shape": list(shape)}


CASES = {
    "16 x 16 ferromagnet, beta 0.44": ({"type": "ferromagnet", "shape": [16, 16]}, 0.4406868),
    "10 x 10 glass, beta 0.5": (glass(10, 10), 0.5),
    "10 x 10 glass, beta 2": (glass(10, 10), 2.0),
    "16 x 16 glass, beta 2": (glass(16, 16), 2.0),
    "5 x 5 x 5 glass, beta 1": (glass(5, 5, 5), 1.0),
    "SK, n 64, beta 1.5": ({"type": "sk", "n": 64}, 1.5),
    "Colouring, n 100, q 5, c 10, beta 2": ({"type": "random_coloring", "n": 100, "colors": 5, "c": 10}, 2.0),
}
METHODS = {
    "Local": {"method": "local"},
    "Tempering": {"method": "parallel_tempering"},
    "Global": {"neural": {"sweeps": 0}},
    "Mixed": {"method": "neural"},
    "Sequential": {"method": "sequential_tempering"},
    "Blocks": {"neural": {"block_size": 50}},
    "`auto`": {},
}


def speed(ensemble, beta, settings):
    job = {
        "kind": "sample",
        "problem": {"ensemble": ensemble, "seed": 1},
        "betas": [beta],
        "seed": 0,
        "keep": "nothing",
    }
    result = metavmc.run(job | settings)
    found = result.temperatures[0]
    return f"{found.ess / result.timing.compute_seconds:,.0f}" if found.converged else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--only", default="", help="the cases with this in their name")
    arguments = parser.parse_args()
    for ensemble in (glass(8, 8), {"type": "random_coloring", "n": 60, "colors": 3, "c": 3}):
        for settings in METHODS.values():
            speed(ensemble, 1.0, settings | {"effort": 0.01, "draws": 100})
    print(f"| Problem | {' | '.join(METHODS)} |\n{'|---' * (1 + len(METHODS))}|")
    for name, (ensemble, beta) in CASES.items():
        if arguments.only in name:
            cells = (
                speed(ensemble, beta, settings | {"draws": arguments.draws}) for settings in METHODS.values()
            )
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
