"""Effective samples a second on Edwards-Anderson glasses, beside peapods with its cluster moves.

Our time is that of the whole job, with its error bars and verdict. That of peapods is its `sample` call
alone, with the best of its settings. Both get as many threads as torch has:

    OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 python -m benchmarks.sampling
"""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from benchmarks.table.figures import timed
from benchmarks.table.samplers import RULES, Glass, sampling_job

import metavmc
from metavmc.engine.stats.series import integrated_time

LADDERS = [
    ((16, 16), [1.2], 100_000),
    ((16, 16), np.geomspace(2.0, 0.7, 10), 16_000),
    ((8, 8, 8), [1.6], 40_000),
    ((8, 8, 8), np.geomspace(2.0, 1.25, 8), 8_000),
]
SETTINGS = [(rule, "houdayer", None) for rule in RULES] + [
    ("metropolis", move, interval)
    for move, interval in [("houdayer", 1), ("houdayer", 8), ("jorg", 1), ("cmr", 1)]
]
"""Of peapods: the update rule, and a cluster move with the sweeps between two of them."""


def our_rate(glass, betas, sweeps, update):
    """Effective samples of the squared overlap at the coldest beta, for each second of the whole job."""
    thin = 10
    body = sampling_job(glass.problem, "parallel_tempering" if len(betas) > 1 else "local", betas)
    job = partial(
        metavmc.run, body | {"update": update, "burn_in": sweeps // 4, "thin": thin, "draws": sweeps // thin}
    )
    with TemporaryDirectory() as folder:
        job(output=folder)
        states = np.load(Path(folder, "samples.npz"))["states"][-1]
    squares = np.square((states[::2] * states[1::2]).mean(2))
    return squares.size / integrated_time(squares) / timed(job)[0]


def their_rate(glass, betas, sweeps, rule, cluster_move, interval):
    """The same from the time that peapods measures, which is half of `1 + 2 * sum of autocorrelations`."""
    model = glass.in_peapods(betas, 2)
    run = partial(
        model.sample,
        sweep_mode=rule,
        pt_interval=1 if len(betas) > 1 else None,
        overlap_cluster_update_interval=interval,
        overlap_cluster_build_mode=cluster_move,
        warmup_ratio=0.0,
        sequential=torch.get_num_threads() == 1,
    )
    seconds, _ = timed(partial(run, sweeps // 4))
    tau = 2 * run(sweeps, autocorrelation_max_lag=sweeps // 20)["overlap2_tau"][-1]
    return sweeps / tau / (5 * seconds)


def main():
    os.environ["RAYON_NUM_THREADS"] = str(torch.get_num_threads())
    print("| Glass | Temperatures | metavmc, heat bath | default | peapods | Its best setting | Ratio |")
    print("|---" * 7 + "|")
    for shape, temperatures, sweeps in LADDERS:
        glass, betas = Glass.draw(shape, "gaussian"), 1 / np.array(temperatures)
        ours = [our_rate(glass, betas, sweeps, update) for update in ("heat_bath", "auto")]
        rates = {setting: their_rate(glass, betas, sweeps, *setting) for setting in SETTINGS}
        rule, move, interval = best = max(rates, key=rates.get)
        setting = f"{rule}, {move} every {interval}" if interval else rule
        ladder = f"{len(betas)} from {temperatures[0]:g} to " * (len(betas) > 1) + f"{temperatures[-1]:g}"
        name, cells = " x ".join(map(str, shape)), " | ".join(f"{rate:,.0f}" for rate in (*ours, rates[best]))
        print(f"| {name} | {ladder} | {cells} | {setting} | {ours[1] / rates[best]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
