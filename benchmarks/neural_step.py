"""One variational step beside stat-mech-van: 16 x 16 critical ferromagnet, 1,000 samples, Adam, float32.

Both sides use the same threads and the same MADE, with biases. The peer runs without its `--z2`, which
is its faster form; ours is flip-symmetric. Without `--peer`, only ours is timed.

    python -m benchmarks.neural_step [--peer CHECKOUT]
"""

import argparse
import importlib
import sys
import time
from pathlib import Path

import torch

import metavmc

SIDE, BETA, BATCH = 16, 0.4406868, 1000
SHAPES = {"shallow": (1, 1, 400, 9), "3 layers of 4": (3, 4, 25, 2)}
"""Depth, width, and the steps timed for us and for the peer."""


def ours(depth, width, steps):
    """Seconds a step: a job's whole training stage, with its checks, over its steps."""

    def seconds(count):
        neural = {
            "network": "made",
            "depth": depth,
            "width": width,
            "batch": BATCH,
            "steps": count,
            "population": 64,
        }
        problem = {"ensemble": {"type": "ferromagnet", "shape": [SIDE, SIDE]}}
        job = {"kind": "sample", "problem": problem, "betas": [BETA], "neural": neural, "seed": 0}
        return metavmc.run(job | {"effort": 1e-3, "draws": 2, "thin": 1, "burn_in": 0}).timing.stages["train"]

    seconds(1)
    return seconds(steps) / steps


def peer(checkout, depth, width, steps):
    """The peer's own network and energy, in the steps of its training loop. Its fastest step counts."""
    sys.path.insert(0, str(Path(checkout, "src_ising")))
    sys.argv = ["peer", "--out_dir", ""]  # Its modules read the command line when they are imported.
    made, ising = map(importlib.import_module, ("made", "ising"))
    shape = {"L": SIDE, "net_depth": depth, "net_width": width, "bias": True, "z2": False, "res_block": False}
    network = made.MADE(**shape, x_hat_clip=0, epsilon=1e-7, device=torch.device("cpu"))
    optimizer, times = torch.optim.Adam(network.parameters()), []
    for _ in range(steps):
        began = time.perf_counter()
        optimizer.zero_grad()
        with torch.no_grad():
            states = network.sample(BATCH)[0]
        logs = network.log_prob(states)
        q = logs.detach() + BETA * ising.energy(states, "fm", "sqr", "periodic")
        ((q - q.mean()) * logs).mean().backward()
        optimizer.step()
        times.append(time.perf_counter() - began)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", help="your checkout of wdphy16/stat-mech-van")
    checkout = parser.parse_args().peer
    own = {name: ours(depth, width, steps) for name, (depth, width, steps, _) in SHAPES.items()}
    print(f"| MADE, {torch.get_num_threads()} thread(s) | Ours | stat-mech-van | Ratio |\n|---|---|---|---|")
    for name, (depth, width, _, steps) in SHAPES.items():
        other = checkout and peer(checkout, depth, width, steps)
        cells = f"{other * 1e3:,.0f} ms | {other / own[name]:.0f}" if other else "- | -"
        print(f"| {name} | {own[name] * 1e3:.1f} ms | {cells} |", flush=True)


if __name__ == "__main__":
    main()
