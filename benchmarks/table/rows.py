"""Every row of the table. The usual size is in the middle, and the last has about ten times its work."""

from functools import partial

from benchmarks.table import annealers, interfaces, jobs, limits, readers, samplers, wavefunctions
from benchmarks.table.figures import Case
from benchmarks.table.inputs import dense, disks, half_full, hubs, islands
from benchmarks.table.jobs import Job


def solve(make, n):
    return {"kind": "fine_tune", "problems": [make(n)]}


def solve_many(count):
    ensemble = {"type": "random_qubo", "n": [30, 70], "p": 0.3}
    return {"kind": "fine_tune", "problems": [{"ensemble": ensemble, "count": count}]}


def ground_state(model, n):
    ensemble = {"type": model, "shape": [n], "periodic": False, "coupling": [0.7, 1.3], "field": [0.2, 1.8]}
    return {"kind": "fine_tune", "problems": [{"ensemble": ensemble}], "steps": 60}


def train(algorithm, n, **settings):
    ensemble = {"type": "perturbed_weights", "base": dense(n), "sigma": 0.3}
    job = {"kind": "meta_train", "ensemble": ensemble, "algorithm": algorithm, "conditioned": False}
    return job | {"outer_steps": 8, "tasks": 8, "validation_tasks": 2} | settings


def train_quantum(n):
    ensemble = ground_state("transverse_ising", n)["problems"][0]["ensemble"]
    return {"kind": "meta_train", "ensemble": ensemble, "outer_steps": 20, "validation_tasks": 2}


def train_sampler(side):
    ensemble = {"type": "edwards_anderson", "shape": [side, side], "distribution": "pm1"}
    job = {"kind": "meta_train", "ensemble": ensemble, "sampler": {"beta": 0.8}}
    return job | {"outer_steps": 8, "validation_tasks": 2}


def match(n):
    return {"kind": "match", "problem": hubs(n)}


def study(count):
    ensemble = {"type": "random_regular", "n": 40, "d": 5}
    return {
        "kind": "study",
        "ensemble": ensemble,
        "starts": ["random", "builtin"],
        "steps": 30,
        "count": count,
    }


def sample(n):
    return {"kind": "sample", "problem": hubs(n), "betas": [0.2, 0.4], "thin": 4, "burn_in": 1000}


def disorder_average(count):
    problems = [{"ensemble": {"type": "edwards_anderson", "shape": [4, 4, 4]}, "count": count}]
    return {"kind": "sample", "problems": problems, "betas": [0.4], "draws": 100, "thin": 2, "burn_in": 100}


def sample_colors(n):
    problem = {"ensemble": {"type": "random_coloring", "n": n, "colors": 5, "c": 8}}
    return {
        "kind": "sample",
        "problem": problem,
        "betas": [1.0],
        "method": "local",
        "thin": 1,
        "burn_in": 200,
    }


def sample_neural(method, network, n):
    ensemble = {"type": "curie_weiss" if network == "curie_weiss" else "sk", "n": n}
    neural = {"network": network, "steps": 20, "samples": 2048, "population": 128, "sweeps": 1}
    job = {"kind": "sample", "problem": {"ensemble": ensemble}, "betas": [1.2], "method": method}
    return job | {"neural": neural, "draws": 200, "thin": 1, "burn_in": 50, "effort": 0.01}


KINDS = {
    "hubs, weighted": (hubs, (50, 500, 5000)),
    "dense, with fields": (dense, (40, 100, 320)),
    "disconnected": (islands, (60, 600, 6000)),
    "QUBO with penalties": (disks, (50, 500, 5000)),
}
SPINS, EDGES = (16, 50, 160), (1000, 30_000, 300_000)
_step, _served = wavefunctions.classical_step, interfaces.served

CASES = [
    *(
        Case(f"Solve to a target: {name}", partial(annealers.race, make), sizes, "variables")
        for name, (make, sizes) in KINDS.items()
    ),
    Case("Solve to a target: many of 80", partial(annealers.race_many, hubs, 80), (1, 100, 1000), "problems"),
    Case("Solve and prove: dense", jobs.proof, (12, 18, 21), "variables"),
    Case("Solve: colouring of disks", jobs.coloring, (50, 500, 5000), "vertices"),
    Case("Solve and bound: hubs", Job(partial(solve, hubs)), (100, 10_000, 100_000), "variables"),
    Case("Solve and bound: dense", Job(partial(solve, dense), 2), (50, 320, 1000), "variables"),
    Case("Solve and bound: disconnected", Job(partial(solve, islands)), (120, 3000, 30_000), "variables"),
    Case(
        "Solve and bound: QUBO with penalties", Job(partial(solve, disks)), (100, 3000, 30_000), "variables"
    ),
    Case("Solve and bound: many QUBOs", Job(solve_many), (1, 100, 1000), "problems"),
    Case("Bound: hubs", partial(jobs.bound, hubs), (50, 5000, 50_000), "variables"),
    Case("Bound: dense", partial(jobs.bound, dense), (30, 100, 320), "variables"),
    Case("Match", Job(match), (50, 500, 5000), "variables"),
    Case("Study of two starts", Job(study), (2, 16, 160), "problems"),
    *(
        Case(f"Meta-train: {name}", Job(partial(train, name), 2), SPINS, "spins")
        for name in ("fomaml", "reptile", "multitask", "pretrain")
    ),
    Case("Meta-train: conditioned", Job(partial(train, "fomaml", conditioned=True), 2), SPINS, "spins"),
    *(
        Case(
            f"Meta-train: {name}",
            Job(
                partial(train, "maml", conditioned=conditioned, hessian=hessian),
                2,
                ("our fomaml", partial(train, "fomaml", conditioned=conditioned)),
            ),
            SPINS,
            "spins",
        )
        for name, (conditioned, hessian) in {
            "maml": (False, "fixed_samples"),
            "maml, full Hessian": (False, "full"),
            "maml, conditioned": (True, "fixed_samples"),
        }.items()
    ),
    Case("Meta-train: quantum", Job(train_quantum, 2), (8, 16, 50), "spins"),
    Case("Meta-train: sampler", Job(train_sampler, 3), (3, 5, 11), "a side"),
    *(
        Case(f"Ground state, 60 steps: {name}", Job(partial(ground_state, name), 2), sizes, "spins")
        for name, sizes in {"transverse_ising": (8, 20, 64), "heisenberg": (6, 10, 32)}.items()
    ),
    *(
        Case(f"Sample: {name}", partial(samplers.on_lattice, *settings), sides, "a side")
        for name, (settings, sides) in {
            "local, 2D Gaussian": (("local", 2, "gaussian"), (6, 16, 50)),
            "tempering, 3D +-J": (("parallel_tempering", 3, "pm1"), (4, 7, 15)),
        }.items()
    ),
    Case("Sample: local, hubs", partial(samplers.on_graph, hubs), (30, 200, 2000), "variables"),
    Case("Sample: local, dense", partial(samplers.on_graph, dense), (16, 64, 200), "variables"),
    Case("Sample: colourings", Job(sample_colors), (30, 200, 2000), "vertices"),
    Case("Sample: disorder average", Job(disorder_average), (1, 100, 1000), "problems"),
    Case("Sample: a wavefunction", jobs.from_wavefunction, (16, 50, 500), "spins"),
    Case(
        "Sample: neural, curie_weiss", Job(partial(sample_neural, "neural", "curie_weiss"), 2), SPINS, "spins"
    ),
    Case(
        "Sample: sequential, made",
        Job(partial(sample_neural, "sequential_tempering", "made"), 2),
        SPINS,
        "spins",
    ),
    *(
        Case(f"Network step: {name}", partial(samplers.network_step, name), sizes, "variables")
        for name, sizes in {
            "twobo": (16, 100, 484),
            "made": (16, 100, 324),
            "shared": (16, 50, 160),
            "nade": (16, 100, 324),
            "gade": (16, 64, 256),
            "transformer": (16, 36, 121),
            "sk": SPINS,
        }.items()
    ),
    *(
        Case(f"Read: {name}", partial(readers.reading, name), EDGES, "edges")
        for name in readers.FILES
        if name != "rudy"
    ),
    Case("Read: rudy", partial(readers.reading, "rudy"), (1000, 10**5, 10**6, 10**7), "edges"),
    Case("Draw: random_regular", jobs.regular_graph, (100, 20_000, 200_000), "vertices"),
    *(
        Case(f"Kernel: {name}", measure, sizes, unit)
        for name, (measure, sizes, unit) in {
            "RBM sweep and gradient": (limits.rbm, (200,), "spins"),
            "SR solve": (limits.reconfiguration, (100,), "spins"),
            "Pauli sweep and energy": (limits.pauli, (100,), "spins"),
            "annealing sweep": (limits.annealing, (5000,), "variables"),
            "sampling sweep": (limits.sampling, (50,), "a side"),
            "MADE draw and gradient": (limits.made, (324,), "variables"),
            "enumeration": (limits.enumeration, (28,), "variables"),
            "SDP sweep": (limits.relaxation, (5000, 500_000), "variables"),
        }.items()
    ),
    Case("VMC step: sgd, 32 graphs", partial(_step, "sgd", 300, 32), (50, 200), "spins"),
    Case("VMC step: sgd, 1 graph", partial(_step, "sgd", 300, 1), (50, 200), "spins"),
    Case("VMC step: adam, 8 graphs", partial(_step, "adam", 100, 8), SPINS, "spins"),
    Case("VMC step: sr, 8 graphs", partial(_step, "sr", 60, 8), SPINS, "spins"),
    Case("Quantum SR step: real RBM", partial(wavefunctions.quantum_step, "real"), (4, 6, 10), "a side"),
    Case(
        "Quantum SR step: complex RBM", partial(wavefunctions.quantum_step, "complex"), (4, 6, 10), "a side"
    ),
    Case("Quantum SR step: torch module", wavefunctions.module_step, (6, 10, 32), "spins"),
    Case("First job: solve", partial(interfaces.start, "library", partial(solve, half_full), 100)),
    Case("First job: sample", partial(interfaces.start, "library", sample, 30)),
    Case(
        "First job: ground state",
        partial(interfaces.start, "library", partial(ground_state, "transverse_ising"), 8),
    ),
    Case("First job: CLI and its service", partial(interfaces.start, "CLI", partial(solve, half_full), 100)),
    Case("CLI: --help", interfaces.help_text),
    Case("HTTP: solve", partial(_served, "HTTP", partial(solve, hubs)), (50, 5000, 50_000), "variables"),
    Case("HTTP: solve many", partial(_served, "HTTP", solve_many), (1, 100, 1000), "problems"),
    Case("HTTP: meta-train", partial(_served, "HTTP", partial(train, "maml")), (160,), "spins"),
    Case("HTTP: sample", partial(_served, "HTTP", sample), (30, 300, 3000), "variables"),
    Case("HTTP: match", partial(_served, "HTTP", match), (500,), "variables"),
    Case("HTTP: study", partial(_served, "HTTP", study), (160,), "problems"),
    Case("HTTP: upload and delete", interfaces.upload, (1000, 10**5, 10**6), "edges"),
    Case("CLI: solve", partial(_served, "CLI", partial(solve, hubs)), (50, 5000, 50_000), "variables"),
    Case("CLI: solve many", partial(_served, "CLI", solve_many), (1000,), "problems"),
]
