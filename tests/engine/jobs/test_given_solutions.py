"""Solutions and networks that a job is given line up with its variables, or are refused."""

import json
import random

import numpy as np
import pytest

import metavmc
from metavmc.client.connection import to_json
from metavmc.errors import InvalidInputError
from metavmc.formats.files import read_problem
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC

ROWS = [f"v{i},v{(i * step + 1) % 30}" for i in range(30) for step in (1, 7) if (i * step + 1) % 30 != i]
PATH = {"type": "maxcut", "n": 3, "edges": [[0, 1], [1, 2]]}


def graph(seed, rows=ROWS, **options):
    shuffled = random.Random(seed).sample(rows, len(rows))
    return read_problem("\n".join(["source,target", *shuffled]).encode(), filename="graph.csv", **options)


@pytest.fixture
def store():
    return metavmc.LocalStore()


def solve(store, *problems, **settings):
    return metavmc.run({"kind": "fine_tune", "problems": list(problems), "seed": 1} | settings, store=store)


def initial_value(store, problem, given):
    return solve(store, problem, initial_solutions=given).problems[0].stage_values["initial"]


@pytest.mark.parametrize("options", [{}, {"colors": 2}], ids=["cut", "colouring"])
def test_a_solution_lines_up_by_label_with_shuffled_rows(store, options):
    first = solve(store, graph(1, **options))
    (answer,), shuffled = first.problems, graph(2, **options)
    assert shuffled.value(answer.solution) != answer.value
    for given in (answer.assignment, {"job_id": first.job_id, "index": 0}):
        assert (
            initial_value(store, shuffled, given) == initial_value(store, shuffled, [given]) == answer.value
        )


def test_a_list_for_another_order_is_refused_or_remarked_on(store):
    first = solve(store, graph(1))
    (answer,) = first.problems
    with pytest.raises(InvalidInputError, match=f"job {first.job_id}.* another order; give it by label"):
        solve(store, graph(2), initial_solutions=[answer.solution])
    sampling = {"kind": "sample", "problem": graph(2), "betas": [1], "initial_states": [answer.solution]}
    with pytest.raises(InvalidInputError, match=r"initial_states: .* another order"):
        metavmc.run(sampling, store=store)
    assert initial_value(store, graph(1), [answer.solution]) == answer.value

    elsewhere = metavmc.LocalStore()
    with pytest.raises(InvalidInputError, match=r"problems.0 and problems.1 .* different orders"):
        solve(elsewhere, graph(1), graph(2), initial_solutions=[answer.solution])
    (note,) = solve(elsewhere, graph(2), initial_solutions=[answer.solution]).problems[0].notes
    assert "in the order of this problem's `labels`" in note


@pytest.mark.parametrize(
    ("problem", "given", "value"),
    [
        (PATH, {1: 1}, 2),
        (PATH, {"0": 1, "1": 1}, 1),
        (PATH | {"labels": [1, 2, 3]}, {np.int64(2): np.int64(0)}, 2),
        (PATH | {"labels": ["index", "job_id", "c"]}, {"job_id": 1, "index": 1}, 1),
        ({"type": "ising", "n": 2, "couplings": [[0, 1, 2]], "fields": [1, 0]}, {0: 1}, -1),
        (PATH | {"type": "coloring", "colors": 9}, {0: 8, 1: 8}, 1),
    ],
)
def test_a_partial_solution_keeps_its_values_and_is_completed(store, problem, given, value):
    for form in (given, json.loads(to_json(given))):
        (answer,) = solve(store, problem, initial_solutions=form).problems
        assert answer.stage_values["initial"] == value
        assert any("leaves out" in note for note in answer.notes)


def test_an_earlier_job_may_have_had_other_names_and_may_be_gone(store):
    first = solve(store, PATH, graph(1))
    changed = graph(2, [row.replace("v29", "new") for row in ROWS])
    request = {"kind": "fine_tune", "problems": [changed], "initial_solutions": {"job_id": first.job_id}}
    with pytest.raises(InvalidInputError, match="has no variable '0'"):
        metavmc.run(request, store=store)
    request["initial_solutions"]["index"] = 1
    recorded = admit(parse(JOB_SPEC, request), store).spec.model_dump(mode="json")
    (answer,) = metavmc.run(recorded | {"problems": [changed]}, store=metavmc.LocalStore()).problems
    assert answer.stage_values["initial"] == first.problems[1].value
    assert "This problem lacks 1 of the variables in `initial_solutions`." in answer.notes


def test_what_cannot_line_up_is_refused(store):
    from_zero = solve(store, PATH).job_id
    for problem, given, message in (
        (PATH, {"typo": 1, "0": 1}, "initial_solutions.0: the problem has no variable 'typo'"),
        (PATH, {"0": -1}, "must be 0 or 1"),
        (PATH, {}, "at least 1 item"),
        (PATH, {1: 0, "1": 1}, "read the same as text"),
        (PATH | {"labels": [1, "1", 2]}, {"2": 1}, "read the same as text"),
        (PATH | {"labels": [1, 2, 3]}, {"job_id": from_zero}, "has no variable '0'"),
        (PATH, {"job_id": from_zero, "index": 1}, "initial_solutions.0.index"),
        (PATH, {"job_id": from_zero, "assignment": {"0": 1}}, "not that job's solution"),
        (PATH, {"job_id": "absent"}, "initial_solutions.0.job_id"),
    ):
        with pytest.raises(InvalidInputError, match=message):
            solve(store, problem, initial_solutions=given)


def test_chains_start_from_states_by_label(store):
    labels = list("abcdef")
    # Each of these pairs is frozen whichever way it points, and the fields rule out a flip of the whole.
    pairs = {"type": "ising", "n": 6, "couplings": [[k, k + 1, -50] for k in (0, 2, 4)], "fields": [0.01] * 6}
    request = {"kind": "sample", "problem": pairs | {"labels": labels}, "betas": [1], "method": "local"}
    request |= {"chains": 2, "draws": 2, "burn_in": 0, "thin": 1}
    given = [dict(zip("fedcba", [1, 1, -1, -1, -1, -1], strict=True)), {"c": 1, "d": 1}]
    result = metavmc.run(request | {"initial_states": given}, store=store)
    assert result.states[0, 0, -1].tolist() == [-1, -1, -1, -1, 1, 1]
    assert result.states[0, 1, -1, 2:4].tolist() == [1, 1]
    assert any("`initial_states` leaves out 4" in note for note in result.notes)


def test_a_samplers_network_for_another_order_is_refused(store):
    named, reordered = (PATH | {"labels": list(order)} for order in ("abc", "bac"))
    neural = {"network": "made", "steps": 1, "population": 64}
    sampling = {"kind": "sample", "betas": [0.5], "draws": 4, "burn_in": 1, "thin": 1, "effort": 0.001}
    metavmc.run(sampling | {"problem": named, "neural": neural | {"name": "own"}}, store=store)
    with pytest.raises(InvalidInputError, match="variables of problem in another order"):
        metavmc.run(sampling | {"problem": reordered, "neural": {"initialization": "own"}}, store=store)
    both = {"type": "problems", "problems": [named, reordered]}
    with pytest.raises(InvalidInputError, match=r"in the order of ensemble.problems.0"):
        metavmc.run({"kind": "meta_train", "ensemble": both, "sampler": {"beta": 1, "network": "made"}})


def test_a_tuned_state_for_another_order_is_refused(store):
    spins = {"type": "pauli", "n": 2, "terms": [["X", [0], -1], ["ZZ", [0, 1], 1]]}
    first = solve(store, spins | {"labels": ["a", "b"]}, steps=1)
    with pytest.raises(InvalidInputError, match=r"quantum.state: .* another order"):
        solve(store, spins | {"labels": ["b", "a"]}, quantum={"state": {"job_id": first.job_id}})
