"""A result says how each problem ended, what went unused, and whether its problems were all the same."""

import pytest
from tests.engine.hosts import Host
from tests.engine.small_problems import draw_problem

import metavmc
from metavmc.engine.classical import search

RING = {"type": "maxcut", "n": 5, "edges": [[k, (k + 1) % 5] for k in range(5)]}
CLIQUE = {"type": "coloring", "n": 3, "edges": [[0, 1], [1, 2], [0, 2]], "colors": 2}
SPINS = {"type": "pauli", "n": 2, "terms": [["X", [0], -1], ["ZZ", [0, 1], 1]]}
GRAPH = draw_problem("maxcut", 60, 0.5, "unit")
FERROMAGNET = {"type": "ferromagnet", "shape": [3, 3]}
SAMPLING = {"kind": "sample", "betas": [0.3], "draws": 20, "burn_in": 5, "thin": 1, "method": "local"}
TRAINING = {"kind": "meta_train", "outer_steps": 1, "tasks": 1, "inner_steps": 1, "validation_tasks": 2}


def run(request):
    return metavmc.run(request | {"seed": 1}, store=metavmc.LocalStore())


def solve(*problems, **settings):
    return run({"kind": "fine_tune", "problems": list(problems)} | settings)


@pytest.mark.parametrize(
    ("problem", "settings", "stopped_by", "target_reached"),
    [
        (RING, {}, "proof", None),
        (RING, {"target": 5}, "proof", False),
        (RING, {"target": 4}, "target", True),
        (
            {"type": "maxcut", "n": 40, "edges": [[0, 1, 1e12], [1, 2, 1e-12]]},
            {"bound": False},
            "rounding",
            None,
        ),
        (GRAPH, {}, "agreement", None),
        (GRAPH, {"target": 1e6}, "agreement", False),
        (GRAPH, {"refine": False}, "tuning", None),
        (GRAPH, {"time_limit": 0.05}, "time_limit", None),
        (CLIQUE, {"target": 0}, "effort", False),
        (CLIQUE | {"colors": 3}, {}, "proof", None),
        (SPINS, {"steps": 2, "target": -9}, "tuning", False),
    ],
)
def test_a_result_says_what_ended_the_work(problem, settings, stopped_by, target_reached):
    result = solve(problem, **settings)
    assert result.problems[0].stopped_by == stopped_by
    assert result.problems[0].target_reached is result.target_reached is target_reached


def test_each_problem_of_a_completed_job_has_its_own_ending(monkeypatch):
    monkeypatch.setattr(search, "_CONFIRMATIONS", 10**6)
    result = solve(RING, GRAPH, CLIQUE, target=1e6, bound=False)
    assert (result.stop_reason, result.target_reached) == ("completed", False)
    endings = [(problem.stopped_by, problem.target_reached) for problem in result.problems]
    assert endings == [("proof", False), ("effort", False), ("target", True)]


def test_a_cancel_is_no_spent_effort():
    request = {"kind": "fine_tune", "problems": [GRAPH], "initialization": "builtin", "target": 1e6}
    (begun,) = Host("cancel").finish(request).result.problems
    assert (begun.stopped_by, begun.target_reached) == ("cancelled", False)
    assert "The start builtin@1 was not used: the job was cancelled before the network ran." in begun.notes


@pytest.mark.parametrize(
    ("problem", "settings", "note"),
    [
        (GRAPH, {"initialization": "builtin", "target": 1}, "The start builtin@1 was not used: the target"),
        (
            RING,
            {"initialization": "builtin", "time_limit": 9},
            "builtin@1 was not used: the answer was proven",
        ),
        (RING, {"initialization": "random", "target": 4}, "The start random was not used"),
        (RING, {"samples": 64, "hidden": 3, "target": 4}, "`samples`, `hidden` were not used"),
        (RING, {"steps": 9, "target": 1, "initial_solutions": [[0, 1, 0, 1, 0]]}, "`steps` was not used"),
        (RING, {"steps": 0, "optimizer": {"type": "adam"}}, "`optimizer` was not used"),
        (CLIQUE, {"steps": 9, "samples": 64}, "`steps`, `samples` were not used: a colouring has no"),
    ],
)
def test_a_problem_names_the_settings_that_it_did_not_use(problem, settings, note):
    assert note in " ".join(solve(problem, **settings).problems[0].notes)


def test_settings_that_were_used_get_no_note():
    result = solve(RING, initialization="builtin", steps=2, samples=64, hidden=3, optimizer={"type": "adam"})
    assert result.notes == result.problems[0].notes == []


def test_a_solution_or_a_start_that_only_some_problems_use():
    used, unused = solve(RING, CLIQUE, initial_solutions=[[0, 1, 0, 1, 0]]).problems
    assert (used.notes, unused.notes) == ([], ["`initial_solutions` was not used: none fits this problem."])
    store, tuning = metavmc.LocalStore(), {"kind": "fine_tune", "problems": [SPINS], "steps": 1}
    state = {"job_id": metavmc.run(tuning, store=store).job_id}
    again = metavmc.run(tuning | {"initialization": "random", "quantum": {"state": state}}, store=store)
    assert (
        "The start random was not used: the network goes on from `quantum.state`." in again.problems[0].notes
    )


@pytest.mark.parametrize(
    ("request_", "note"),
    [
        (SAMPLING | {"problem": RING, "ladder": "betas"}, "`ladder` was not used"),
        (
            SAMPLING | {"problem": RING, "method": "neural", "neural": {"steps": 0, "keep_best": False}},
            "`neural.keep_best` was not used",
        ),
        (
            {"kind": "match", "problem": {"ensemble": {"type": "perturbed_graph", "base": RING, "p": 0.1}}},
            "`p` was not used",
        ),
    ],
)
def test_a_job_names_the_settings_that_it_did_not_use(request_, note):
    assert note in " ".join(run(request_).notes)


@pytest.mark.parametrize(
    ("ensemble", "identical"),
    [
        (FERROMAGNET, True),
        ({"type": "curie_weiss", "n": [6, 6]}, True),
        ({"type": "erdos_renyi", "n": 6, "p": 1}, True),
        ({"type": "random_regular", "n": 4, "d": 3}, True),
        ({"type": "perturbed_weights", "base": RING, "sigma": 0}, True),
        ({"type": "perturbed_graph", "base": RING, "sigma": 0.01}, True),
        ({"type": "problems", "problems": [RING, RING]}, True),
        ({"type": "random_coloring", "n": 4, "c": 3}, True),
        ({"type": "heisenberg", "shape": [3], "coupling": [1, 1]}, True),
        ({"type": "transverse_ising", "shape": [3], "field": [0.5, 1]}, False),
        ({"type": "ferromagnet", "shape": [[3, 9]]}, False),
        ({"type": "sk", "n": 5}, False),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else None,
)
def test_a_family_without_randomness_is_called_identical(ensemble, identical):
    result = solve(RING, {"ensemble": ensemble, "count": 4}, steps=1)
    assert result.groups[0].identical is identical
    assert any("Problems 1 to 4 are identical" in note for note in result.notes) is identical


@pytest.mark.parametrize(
    "request_for",
    [
        lambda family: SAMPLING | {"problems": [{"ensemble": family, "count": 3}]},
        lambda family: SAMPLING | {"problems": [{"ensemble": family}, {"ensemble": family}]},
        lambda family: TRAINING | {"ensemble": family},
        lambda family: TRAINING | {"ensemble": family, "sampler": {"beta": 1}},
        lambda family: {"kind": "study", "ensemble": family, "starts": ["random"], "count": 2, "steps": 1},
        lambda family: {
            "kind": "study",
            "ensemble": family,
            "betas": [0.3],
            "samplers": [{"label": "Local", "method": "local", "draws": 20}],
        },
    ],
    ids=["sample", "sample of a list", "train", "train a sampler", "study", "study of samplers"],
)
def test_every_kind_of_job_tells_identical_problems_from_disorder(request_for):
    for family, identical in ((FERROMAGNET, True), (FERROMAGNET | {"type": "edwards_anderson"}, False)):
        result = run(request_for(family))
        assert any("are identical" in note for note in result.notes) is identical
        if result.kind == "meta_train":
            assert result.scores.unseen is not identical


@pytest.mark.parametrize("n", [3, 41])
def test_no_proof_is_claimed_where_whole_numbers_are_rounded(n):
    ring = [[k, (k + 1) % n, 2**53 + (k > 0)] for k in range(n)]
    result = solve({"type": "maxcut", "n": n, "edges": ring})
    (answer,) = result.problems
    assert (answer.optimal, result.stop_reason) == (False, "completed")
    assert answer.stopped_by != "proof"
    assert "2^53" in " ".join(answer.notes)
