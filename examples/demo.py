"""The main job, end to end over HTTP: learn a start, fetch it, and fine-tune it on unseen graphs.

It runs its own service on a throwaway data folder. Usage: make demo
"""

import os
import tempfile
import time

import numpy as np

import metavmc
from metavmc.cli.local import service_url

FAMILY = {"type": "perturbed_graph", "n": 50, "sigma": 0.3}
UNSEEN = [{"ensemble": FAMILY, "count": 32, "seed": 2024}]
STEPS = 15


def main(client: metavmc.Client) -> None:
    print("1. Meta-training one set of weights on noisy copies of a 50-vertex graph (sigma 0.3)", flush=True)
    training = {"kind": "meta_train", "name": "demo", "ensemble": FAMILY, "conditioned": False, "seed": 0}
    trained = client.run(training, progress=True)
    print(f"   {trained.outer_steps} outer steps in {trained.timing.compute_seconds:.1f} s")

    print("2. Fetching the start")
    weights = client.initializations.weights(trained.initialization)
    print("   " + ", ".join(f"{name} {tensor.shape}" for name, tensor in sorted(weights.items())))

    print(f"3. Fine-tuning on 32 unseen graphs for {STEPS} steps, with no refinement", flush=True)
    tuning = {"kind": "fine_tune", "problems": UNSEEN, "bound": False, "seed": 1}
    means = {}
    for label, start in {"learned": "demo", "random": "random"}.items():
        result = client.run(
            tuning | {"initialization": start, "steps": STEPS, "refine": False}, progress=True
        )
        means[label] = np.array([problem.variational.mean for problem in result.problems])

    print("4. Annealing the same graphs, for their best cuts", flush=True)
    annealed = client.run(tuning | {"initialization": "demo"}, progress=True)
    best = np.array([problem.value for problem in annealed.problems])

    print(f"\n{'start':<10}{'mean cut':<12}share of the best cut found")
    for label, mean in means.items():
        share = mean / best
        error = share.std(ddof=1) / np.sqrt(len(share))
        print(f"{label:<10}{mean.mean():<12.1f}{share.mean():.4f} +- {error:.4f}")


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
