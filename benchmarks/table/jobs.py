"""Whole jobs through the library, and the peers of their parts."""

from collections.abc import Callable
from dataclasses import dataclass

import networkx
import numpy as np
from benchmarks.table import inputs
from benchmarks.table.annealers import as_bqm, objective
from benchmarks.table.figures import measured, median_time

import metavmc
from metavmc.engine.classical.bound import certify
from metavmc.engine.problems.model import SpinModel
from metavmc.engine.problems.resolver import Resolver
from metavmc.spec.ensembles import Draw
from metavmc.spec.problems import Coloring
from metavmc.spec.terms import Terms


@dataclass(frozen=True)
class Job:
    """`body(size)` is the request, and its work grows as `size ** power`."""

    body: Callable[[int], dict]
    power: float | None = 1
    peer: tuple[str, Callable[[int], dict]] | None = None
    """The name and the request of another of our own jobs, to compare with."""

    def __call__(self, size):
        figures, result = measured(_run, self.body(size) | {"seed": 0})
        figures.work, figures.note = self.power and size**self.power, _outcome(result)
        if self.peer:
            figures.peers[self.peer[0]] = median_time(_run, self.peer[1](size) | {"seed": 0})[0]
        return figures


def _run(body):
    return metavmc.run(body, store=metavmc.LocalStore() if body["kind"] in ("meta_train", "study") else None)


def _outcome(result):
    if result.kind == "fine_tune":
        if error := next((answer.error for answer in result.problems if answer.error), None):
            raise RuntimeError(error)
        if (first := result.problems[0]).quantum:
            return f"{first.steps} steps, V-score {first.quantum.v_score:.1g}"
    stages = result.timing.stages
    if len(stages) < 2:
        return ""
    return f"{max(stages, key=stages.get)} takes {max(stages.values()) / sum(stages.values()):.0%}"


def from_wavefunction(n):
    tuned = metavmc.run({"kind": "fine_tune", "problems": [inputs.dense(n)], "steps": 5, "seed": 0})
    job = {"kind": "sample", "state": {"job_id": tuned.job_id}, "thin": 1, "burn_in": 100, "seed": 0}
    figures, _ = measured(metavmc.run, job)
    figures.work = n
    return figures


def plain_scs(model):
    """The usual cvxpy program with SCS's defaults. Its value is not certified."""
    import cvxpy

    gram = cvxpy.Variable((model.n + 1, model.n + 1), PSD=True)
    energy = cvxpy.sum(cvxpy.multiply(model.upper.toarray(), gram))
    program = cvxpy.Problem(cvxpy.Minimize(energy), [cvxpy.diag(gram) == 1])
    return model.offset + model.unit * program.solve(cvxpy.SCS)


def bound(make, n):
    problem = make(n)
    figures, found = measured(lambda: certify(SpinModel.of(problem)))
    figures.work, figures.note = inputs.terms(problem), f"{found.sdp_bound:.6g}"
    if n <= 100:
        figures.peers["cvxpy"], theirs = median_time(plain_scs, SpinModel.of(problem))
        figures.note += f", SCS {theirs:.6g} uncertified"
    return figures


def proof(n):
    """A proven optimum. dimod enumerates, and dwave-samplers eliminates variables."""
    import dimod
    from dwave.samplers import TreeDecompositionSolver

    model = SpinModel.of(inputs.dense(n))
    figures, result = measured(metavmc.run, {"kind": "fine_tune", "problems": [model.problem], "seed": 0})
    solvers = {"dwave-samplers": TreeDecompositionSolver()} | (
        {"dimod": dimod.ExactSolver()} if n < 15 else {}
    )
    for name, solver in solvers.items():
        figures.peers[name], samples = median_time(solver.sample, as_bqm(model))
        assert np.isclose(objective(model, samples.first.energy), result.problems[0].value)
    assert result.problems[0].optimal
    figures.work = 2**n
    return figures


def coloring(n):
    """No conflict, with the fewest colours that any of NetworkX's greedy strategies needs."""
    edges = inputs.disks(n).terms.without_diagonal()
    graph, tried = networkx.Graph(zip(edges.rows.tolist(), edges.cols.tolist(), strict=True)), []
    for strategy in ("largest_first", "smallest_last", *(["DSATUR"] if n <= 500 else [])):
        seconds, colors = median_time(networkx.greedy_color, graph, strategy)
        tried.append((max(colors.values()) + 1, seconds))
    colors, seconds = min(tried)
    problem = Coloring(n=n, edges=Terms.of(edges.rows, edges.cols), colors=colors)
    figures, result = measured(metavmc.run, {"kind": "fine_tune", "problems": [problem], "seed": 0})
    figures.work, figures.peers["NetworkX"] = n, seconds
    figures.note = f"{colors} colours, {result.problems[0].value:.0f} conflicts"
    return figures


def regular_graph(n):
    import igraph

    figures, _ = measured(Resolver({}.get).one, Draw(ensemble={"type": "random_regular", "n": n, "d": 5}))
    figures.work, figures.peers["igraph"] = n, median_time(igraph.Graph.K_Regular, n, 5)[0]
    return figures
