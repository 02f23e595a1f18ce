"""What training gains on related problems: the untrained job's time to a value, over the trained one's.

python -m benchmarks.learned_search [--seconds 60] [--members 4] [--families ...] [--drifts ...] [--cpu-time]

A start is trained on each family and drift. On unseen members, the untrained job (`builtin`) runs for
0.1 s and for 1 s. Both jobs are then given each of those values as their target, with another seed and
no bound. "Won, tied, lost" compares their answers after 0.1 s. "Pays after" counts solves of 1 s.
With --cpu-time, for a shared machine, run it on one thread: every clock then counts this process's CPU time.
METAVMC_INSTANCES names the folder of instances.
"""

import argparse
import time
from collections import defaultdict
from statistics import geometric_mean
from types import SimpleNamespace

import numpy as np
from benchmarks.gset import read_instance
from scipy.spatial import KDTree

import metavmc
from metavmc.engine.door import warm_up
from metavmc.engine.problems.resolver import Resolver
from metavmc.engine.runtime import budget
from metavmc.spec.ensembles import Draws
from metavmc.spec.problems import MaxCut, Qubo
from metavmc.spec.terms import Terms

_LISTED = 40
_PATIENCE = 2.5
"""A job that has not reached its target in this many times the value's own time counts as that slow."""


def _drawn(**ensemble):
    def draw(rng):
        return Resolver({}.get).one(Draws(ensemble=ensemble, count=1, seed=int(rng.integers(2**31))))

    return draw


def _independent_set(rng, n=2000):
    """The heaviest independent set, with a penalty of about twice a vertex's weight."""
    rows, cols = rng.integers(n, size=(2, 5 * n))
    rows, cols = rows[rows != cols], cols[rows != cols]
    values = np.r_[np.full(len(rows), 4.0), -rng.uniform(1, 2, n)]
    return Qubo(n=n, terms=Terms.of(np.r_[rows, :n], np.r_[cols, :n], values))


def _one_hot_colouring(rng, vertices=500, colours=3, penalty=4.0):
    """The fewest conflicts, with a variable for each vertex and colour."""
    variables = np.arange(vertices * colours).reshape(vertices, colours)
    ends = rng.integers(vertices, size=(2, 4 * vertices))
    first, second = ends[:, ends[0] != ends[1]]
    low, high = np.triu_indices(colours, 1)
    parts = [
        (variables[first], variables[second], 1.0),
        (variables[:, low], variables[:, high], 2 * penalty),
        (variables, variables, -penalty),
    ]
    columns = zip(
        *((rows.ravel(), cols.ravel(), np.full(rows.size, value)) for rows, cols, value in parts), strict=True
    )
    return Qubo(n=variables.size, terms=Terms.of(*map(np.concatenate, columns)), offset=penalty * vertices)


def _geometric(rng, n=3000):
    pairs = KDTree(rng.random((n, 2))).query_pairs((10 / np.pi / n) ** 0.5, output_type="ndarray")
    return MaxCut(n=n, edges=Terms.of(*pairs.T))


TUNED_ON = {
    "G55": _drawn(type="erdos_renyi", n=5000, p=0.001),
    "glass-3d": _drawn(type="edwards_anderson", shape=[14, 14, 14]),
    "sk": _drawn(type="sk", n=1000),
    "independent-set": _independent_set,
    "G22": _drawn(type="erdos_renyi", n=2000, p=0.01),
}
HELD_OUT = {
    "regular": _drawn(type="random_regular", n=20_000, d=5),
    "glass-2d": _drawn(type="edwards_anderson", shape=[100, 100], distribution="pm1"),
    "dense-qubo": _drawn(type="random_qubo", n=1500, p=0.2),
    "one-hot": _one_hot_colouring,
    "geometric": _geometric,
}
"""No constant of the training was chosen by these."""
FAMILIES = TUNED_ON | HELD_OUT
DRIFTS = {
    "weights-5": "small",
    "edges-1": "small",
    "weights-20": "large",
    "edges-5": "large",
    "fresh": "fresh",
}


def _moved(base, share, rng):
    """Each of these edges gets another end. Linear terms stay."""
    rows, cols, values = base.pairs.rows, base.pairs.cols, base.pairs.values
    others = (rows + rng.integers(1, base.n, len(rows))) % base.n
    cols = np.where((rng.random(len(rows)) < share) & (rows != cols), others, cols)
    return base.model_copy(update={base.pairs_field: Terms.of(rows, cols, values), "source": None})


def family_of(name, drift, rng):
    """The ensemble to train on, and a function that draws an unseen member."""
    base = read_instance(f"gset/{name}") if name.startswith("G") else FAMILIES[name](rng)
    kind, _, percent = drift.partition("-")
    if kind == "weights":
        ensemble = {"type": "perturbed_weights", "base": base, "sigma": int(percent) / 100}
        return ensemble, _drawn(**ensemble)
    draw = FAMILIES[name] if kind == "fresh" else lambda rng: _moved(base, int(percent) / 100, rng)
    return {"type": "problems", "problems": [draw(rng) for _ in range(_LISTED)]}, draw


def solving(problem, start, seed):
    return {"kind": "fine_tune", "problems": [problem], "initialization": start, "seed": seed, "bound": False}


class Meter:
    def __init__(self, cpu_time):
        self.clock = time.process_time if cpu_time else time.perf_counter
        budget.time = SimpleNamespace(perf_counter=self.clock)

    def solve(self, store, problem, start, seed, **settings):
        job = solving(problem, start, seed)
        began = self.clock()
        answer = metavmc.run(job | settings, store=store).problems[0]
        return answer, self.clock() - began

    def compare(self, store, problem, seconds, seed, at_equal_time):
        """Both jobs' times to the value that the untrained one has after `seconds`, and who leads by then."""
        value = self.solve(store, problem, "builtin", seed, time_limit=seconds)[0].value
        times = []
        for start in ("builtin", "trained"):
            # Twice the limit, since a job with a target gives its search the first half.
            settings = {"target": value, "time_limit": 2 * _PATIENCE * seconds}
            times.append(self._time_to_target(store, problem, start, seed + 1, settings, _PATIENCE * seconds))
        lead = None
        if at_equal_time:
            own = self.solve(store, problem, "trained", seed, time_limit=seconds)[0].value
            lead = (
                0
                if np.isclose(own, value, rtol=1e-12)
                else np.sign(own - value) * (1 if problem.maximise else -1)
            )
        return *times, lead

    def _time_to_target(self, store, problem, start, seed, settings, most):
        began = self.clock()

        def give_up(*_):
            if self.clock() - began > most:
                raise TimeoutError

        job = solving(problem, start, seed)
        try:
            result = metavmc.run(job | settings, store=store, watch=give_up)
        except TimeoutError:
            return most
        return min(self.clock() - began, most) if result.target_reached else most


def measure(meter, name, drift, options):
    rng, store = np.random.default_rng([options.seed, *name.encode()]), metavmc.LocalStore()
    ensemble, draw = family_of(name, drift, rng)
    job = {"kind": "meta_train", "name": "trained", "ensemble": ensemble, "time_limit": options.seconds}
    trained = metavmc.run(job | {"seed": options.seed}, store=store)
    rows = {0.1: [], 1: []}
    for member in range(options.members):
        problem = draw(rng)
        for seconds, found in rows.items():
            if member < options.long_members or seconds < 1:
                found.append(meter.compare(store, problem, seconds, 2 * member, seconds < 1))
    short, long = (geometric_mean(old / new for old, new, _ in found) for found in rows.values())
    saved = np.mean([old - new for old, new, _ in rows[1]])
    leads = [lead for _, _, lead in rows[0.1]]
    reported = trained.scores and trained.scores.speedup
    cells = [
        f"{short:.1f} | {long:.1f} | {(both := (short * long) ** 0.5):.1f}",
        f"{reported:.1f}" if reported else "none",
        f"{leads.count(1)}, {leads.count(0)}, {leads.count(-1)}",
        f"{trained.timing.compute_seconds / saved:.0f}" if saved > 0 else "never",
    ]
    print(f"| {name}{'*' * (name in HELD_OUT)} | {drift} | {' | '.join(cells)} |", flush=True)
    return both, store


def strangers(meter, name, store, rng):
    """The speed of a start on the next family in the list. One seed for both jobs leaves only its cost."""
    problem = FAMILIES[[*FAMILIES, *FAMILIES][[*FAMILIES].index(name) + 1]](rng)
    target = meter.solve(store, problem, "builtin", 0, time_limit=0.1)[0].value
    times = [
        [
            meter.solve(store, problem, start, 0, target=target, time_limit=20)[1]
            for start in ("builtin", "trained")
        ]
        for _ in range(3)
    ]
    return np.divide(*np.min(times, 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of training")
    parser.add_argument("--members", type=int, default=8)
    parser.add_argument("--long-members", type=int, default=4, help="those that also get the 1 s solve")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--drifts", nargs="+", choices=DRIFTS, default=DRIFTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cpu-time", action="store_true")
    options = parser.parse_args()
    warm_up("cpu")
    meter, groups = Meter(options.cpu_time), defaultdict(list)
    print("| Family (* held out) | Drift | 0.1 s | 1 s | Both | Reported | Won, tied, lost | Pays after |")
    print("|---" * 8 + "|")
    for name in options.families:
        for drift in options.drifts:
            ratio, store = measure(meter, name, drift, options)
            groups[DRIFTS[drift]].append(ratio)
        groups["another family"].append(strangers(meter, name, store, np.random.default_rng(options.seed)))
    for group, ratios in groups.items():
        print(f"{group}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
