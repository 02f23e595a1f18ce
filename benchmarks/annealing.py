"""Time to reach one cut of a public graph: metavmc beside dwave-samplers, OpenJij and simulated-bifurcation.

python -m benchmarks.annealing [--problems G22 G55] [--seconds 1] [--cores 2] [--peers FILE.json]

The method is that of `table.annealers`, with longer trials. The target is the best value that dwave-samplers
or OpenJij reaches twice, and is expected to within `--seconds`. With a target, the default job leaves out the
learned stage until annealing has failed; `steps: 5` runs it first.
"""

import argparse
import json
import math
import statistics
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.gset import read_instance
from benchmarks.table import annealers

from metavmc.engine.door import set_threads
from metavmc.engine.problems.model import SpinModel
from metavmc.spec.problems import MaxCut
from metavmc.spec.terms import Terms


def _complete(n):
    first, second = np.triu_indices(n, 1)
    signs = np.random.default_rng(0).choice([-1, 1], len(first))
    return MaxCut(n=n, edges=Terms.of(first, second, signs))


def _random(n, edges):
    return MaxCut(n=n, edges=Terms.of(*np.random.default_rng(0).integers(n, size=(2, edges))))


PROBLEMS = {
    "g05_60.0": partial(read_instance, "biqmac/rudy/g05_60.0"),
    "g05_100.1": partial(read_instance, "biqmac/rudy/g05_100.1"),
    "w01_100.0": partial(read_instance, "biqmac/rudy/w01_100.0"),
    "ising2.5-100": partial(read_instance, "biqmac/ising/ising2.5-100_5555"),
    "t3g7": partial(read_instance, "biqmac/ising/t3g7_5555"),
    **{name: partial(read_instance, f"gset/{name}") for name in ("G1", "G14", "G22", "G55", "G70", "G81")},
    "complete-1000": partial(_complete, 1000),
    "random-50000": partial(_random, 50_000, 250_000),
}


def _bifurcation(model):
    """A read is a batch of 16 agents, which its matrix products need to be efficient."""
    import simulated_bifurcation
    import torch

    def sample(mode, steps, reads):
        options = {"agents": 16, "max_steps": steps, "mode": mode, "early_stopping": False, "verbose": False}
        states = (ising.minimize(**options) for _ in range(reads))
        return np.array([float(((upper @ spins.double()) * spins).sum(0).min()) for spins in states])

    if model.n > 5000:
        return {}  # It holds the couplings as a dense matrix.
    upper = torch.tensor(abs(model.unit) * model.upper[1:, 1:].toarray())
    ising = simulated_bifurcation.core.Ising(-(upper + upper.T).float(), dtype=torch.float32)
    return {mode: partial(sample, mode) for mode in ("ballistic", "discrete")}


PEERS = annealers.RIVALS | {"simulated-bifurcation": _bifurcation}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--seconds", type=float, default=1.0, help="for each setting of each peer")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument(
        "--peers", type=Path, help="keep the peers' measurements in this file, and reuse them"
    )
    options = parser.parse_args()
    kept = json.loads(options.peers.read_text()) if options.peers and options.peers.exists() else {}
    print(
        f"| Problem | Cut | metavmc | Learned stage first | {' | '.join(PEERS)} | Ratio | Rival's setting |"
    )
    print("|---" * (6 + len(PEERS)) + "|")
    ratios = []
    for name in options.problems:
        model, peers = SpinModel.of(PROBLEMS[name]()), kept.setdefault(name, {})
        set_threads(1)
        for peer in PEERS.keys() - peers.keys():
            peers[peer] = annealers.try_settings(PEERS[peer], model, options.seconds, options.seconds)
            if options.peers:
                options.peers.write_text(json.dumps(kept))
        set_threads(options.cores)
        rivals = [setting for peer in annealers.RIVALS for setting in peers[peer]]
        energy = annealers.choose_target(rivals, options.seconds, options.cores)
        ours = [annealers.our_time(model, energy, options.seconds, steps=steps) for steps in ("auto", 5)]
        times = ours + [annealers.expected_time(peers[peer], energy, options.cores)[0] for peer in PEERS]
        cells = [f"{1000 * seconds:,.1f} ms" if seconds < math.inf else "not reached" for seconds in times]
        cells[2:] = [cell if peers[peer] else "not run" for cell, peer in zip(cells[2:], PEERS, strict=True)]
        rival, setting = annealers.expected_time(rivals, energy, options.cores)
        ratios.append(rival / ours[0])
        target = round(annealers.objective(model, energy))
        print(f"| {name} | {target} | {' | '.join(cells)} | {ratios[-1]:.1f} | {setting} |", flush=True)
    mean = statistics.geometric_mean(ratios) if all(ratios) else 0.0
    print(f"\nThe faster rival's time over ours: geometric mean {mean:.1f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
