"""Example requests for the API docs and for `metavmc example`. Each runs in seconds on an empty service."""

from typing import Any, NamedTuple


class Example(NamedTuple):
    summary: str
    request: dict[str, Any]


_RING = {"type": "maxcut", "n": 5, "edges": [[0, 1], [1, 2], [2, 3], [3, 4], [0, 4, 2.5]]}
_QUBO = {"type": "qubo", "n": 3, "terms": [[0, 0, -3], [1, 1, 2], [2, 2, -1], [0, 1, 4], [1, 2, -2]]}
_GRAPHS = {"type": "erdos_renyi", "n": 30, "p": 0.3}
_GLASS = {"type": "edwards_anderson", "shape": [4, 4]}
_CHAINS = {"type": "transverse_ising", "shape": [6], "field": [0.5, 1.5]}

EXAMPLES = {
    "maxcut": Example(
        "Find the largest cut of a graph, and prove it",
        {"kind": "fine_tune", "problems": [_RING]},
    ),
    "qubo": Example(
        "Find the three best solutions of a QUBO",
        {"kind": "fine_tune", "problems": [_QUBO], "keep": 3, "time_limit": 10},
    ),
    "glasses": Example(
        "Average the ground-state energy of eight spin glasses",
        {"kind": "fine_tune", "problems": [{"ensemble": {"type": "sk", "n": 40}, "count": 8}]},
    ),
    "quantum": Example(
        "Average the ground states of four random quantum Ising chains",
        {"kind": "fine_tune", "problems": [{"ensemble": _CHAINS, "count": 4}]},
    ),
    "train": Example(
        "Learn a start for a family of graphs",
        {"kind": "meta_train", "name": "example", "ensemble": _GRAPHS, "outer_steps": 10},
    ),
    "match": Example(
        "Rank the stored starts for a graph, and get weights for it",
        {"kind": "match", "problem": {"ensemble": _GRAPHS, "seed": 1}},
    ),
    "sample": Example(
        "Draw Boltzmann samples of a spin glass at three temperatures",
        {"kind": "sample", "problem": {"ensemble": _GLASS, "seed": 1}, "betas": [0.5, 1.0, 2.0]},
    ),
    "disorder": Example(
        "Average the thermal quantities of eight spin glasses",
        {"kind": "sample", "problems": [{"ensemble": _GLASS, "count": 8}], "betas": [0.5, 1.0]},
    ),
    "starts": Example(
        "Compare the learning curves of two starts",
        {"kind": "study", "ensemble": _GRAPHS, "starts": ["random", "builtin"], "count": 8, "steps": 50},
    ),
    "samplers": Example(
        "Compare local moves with parallel tempering",
        {
            "kind": "study",
            "ensemble": _GLASS,
            "samplers": [
                {"label": "Local", "method": "local"},
                {"label": "Tempering", "method": "parallel_tempering"},
            ],
            "betas": [0.5, 1.0],
            "count": 2,
        },
    ),
}
