"""A meta-learned start against training from scratch, on unseen 2D glasses.

The start is learned on 8 x 8 glasses with the defaults. Each figure is the acceptance of a sampling job's
chains under global moves alone, averaged over the same new glasses. Training from scratch gets the best of
three settings at each length; the learned start gets its defaults.
"""

import argparse

import numpy as np

import metavmc

SCRATCH = ({}, {"learning_rate": 0.05}, {"learning_rate": 0.05, "annealing": 0.6})


def glasses(side):
    return {"type": "edwards_anderson", "shape": [side, side]}


def acceptances(arguments, **neural):
    neural |= {"sweeps": 0, "variance_stop": 0, "population": 64}
    problems = [{"ensemble": glasses(arguments.side), "count": arguments.count, "seed": 11}]
    job = {"kind": "sample", "problems": problems, "betas": [arguments.beta], "neural": neural, "seed": 0}
    result = metavmc.run(
        job | {"chains": 64, "draws": 150, "thin": 1, "burn_in": 50, "effort": 0.01, "keep": "nothing"}
    )
    return np.array([problem.temperatures[0].acceptance["global"] for problem in result.problems])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--beta", type=float, default=1.0)
    parser.add_argument("--side", type=int, default=10)
    parser.add_argument("--count", type=int, default=8)
    arguments = parser.parse_args()
    job = {"kind": "meta_train", "ensemble": glasses(8), "sampler": {"beta": arguments.beta}, "seed": 0}
    result = metavmc.run(job)
    print(f"Meta-training took {result.timing.compute_seconds:.0f} s.")
    untrained = acceptances(arguments, initialization="sampler", steps=0)
    print(f"With no step, the learned start is accepted {untrained.mean():.3f}.")
    print("\n| Steps from scratch | Accepted | Steps from the learned start | Accepted | Difference |")
    print("|---" * 5 + "|")
    for steps in (50, 100, 300, 1000):
        scratch = max((acceptances(arguments, steps=steps, **settings) for settings in SCRATCH), key=np.mean)
        learned = acceptances(arguments, steps=steps // 5, initialization="sampler")
        gains = learned - scratch
        difference = f"{gains.mean():+.3f} ± {gains.std(ddof=1) / len(gains) ** 0.5:.3f}"
        print(
            f"| {steps} | {scratch.mean():.3f} | {steps // 5} | {learned.mean():.3f} | {difference} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
