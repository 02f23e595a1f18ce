"""The main job, end to end over HTTP: train on a drifting graph, and solve unseen versions of it sooner.

It runs its own service on a throwaway data folder. Usage: make demo
"""

import os
import tempfile
import time
from statistics import geometric_mean

import metavmc
from metavmc.cli.local import service_url

BASE = {"ensemble": {"type": "random_regular", "n": 5000, "d": 5}, "seed": 0}
FAMILY = {"type": "perturbed_weights", "base": BASE, "sigma": 0.05}
TRAINING_SECONDS, SOLVING_SECONDS, GRAPHS = 10, 0.2, 4


def solve(client: metavmc.Client, graph: int, start: str, **settings: float) -> tuple[float, float]:
    """The cut and the seconds of compute."""
    job = {"kind": "fine_tune", "problems": [{"ensemble": FAMILY, "seed": graph}], "initialization": start}
    result = client.run(job | {"bound": False} | settings)
    return result.values[0], result.timing.compute_seconds


def main(client: metavmc.Client) -> None:
    print(
        f"1. Training for {TRAINING_SECONDS} s on a 5,000-vertex graph whose weights drift by 5%", flush=True
    )
    training = {"kind": "meta_train", "name": "demo", "ensemble": FAMILY, "time_limit": TRAINING_SECONDS}
    scores = client.run(training | {"seed": 0}, progress=True).scores
    if scores and scores.speedup:
        print(f"   It reports a speedup of {scores.speedup:.1f}")

    print(f"2. Timing both searches to the cut that the untrained one has after {SOLVING_SECONDS} s\n")
    print(f"{'unseen graph':<14}{'cut':<10}{'untrained':<12}trained", flush=True)
    ratios = []
    for graph in range(1, GRAPHS + 1):
        cut, _ = solve(client, graph, "builtin", time_limit=SOLVING_SECONDS, seed=1)
        untrained, trained = (
            solve(client, graph, start, target=cut, seed=2)[1] for start in ("builtin", "demo")
        )
        ratios.append(untrained / trained)
        print(f"{graph:<14}{cut:<10.1f}{f'{1000 * untrained:.0f} ms':<12}{1000 * trained:.0f} ms", flush=True)
    print(f"\nThe trained search was {geometric_mean(ratios):.1f} times as fast, as a geometric mean.")


if __name__ == "__main__":
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as data:
        # Whatever service the environment names, the demo leaves nothing in it.
        for name in ("METAVMC_URL", "METAVMC_DATABASE_URL", "METAVMC_BROKER_URL"):
            os.environ.pop(name, None)
        os.environ["METAVMC_DATA"] = data
        with service_url() as url, metavmc.Client(url) as client:
            print(f"Started a service at {url}")
            main(client)
    print(f"\nAll in {time.monotonic() - began:.0f} s. Next: .venv/bin/metavmc solve YOUR_FILE")
