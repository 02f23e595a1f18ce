import pytest
from tests.engine.hosts import Host
from tests.engine.sampling.boltzmann import all_states, energies_of

import metavmc
from metavmc.errors import InvalidInputError
from metavmc.formats.files import read_file, read_problem
from metavmc.spec.problems import Coloring

HARD = {"ensemble": {"type": "random_coloring", "n": 60, "c": 10, "colors": 3}}
CLIQUE = Coloring(n=7, colors=3, edges=[(i, j) for j in range(7) for i in range(j)])


def solve(problem, **fields):
    return metavmc.run({"kind": "fine_tune", "problems": [problem], "seed": 0} | fields)


@pytest.mark.parametrize(
    ("name", "colors"),
    [
        ("myciel3", 4),
        ("myciel5", 6),
        ("queen5_5", 5),
        ("anna", 11),
        ("DSJC125.1", 5),
        ("homer", 13),
        ("le450_5a", 5),
    ],
)
def test_dimacs_graphs_are_coloured_in_their_fewest_colours(instances, name, colors):
    problem = read_file(instances / "dimacs-col" / f"{name}.col", colors=colors)
    found = solve(problem).problems[0]
    assert (found.value, found.optimal) == (0, True)
    assert max(found.solution) < colors
    assert all(found.solution[i] != found.solution[j] for i, j, _ in problem.edges.to_list())


def test_the_fewest_conflicts_are_found_but_not_called_proven():
    problem = Coloring(n=7, colors=3, edges=[*CLIQUE.edges.to_list(), (0, 1, 3), (2, 3)])
    result = solve(problem, keep=3)
    found = result.problems[0]
    assert found.value == energies_of(problem, all_states(problem)).min() == problem.value(found.solution)
    assert (found.optimal, found.bound, result.stop_reason) == (False, 0, "completed")
    classes = {
        frozenset(frozenset(i for i in range(7) if s.solution[i] == c) for c in range(3))
        for s in found.solutions
    }
    assert len(classes) == 3


def test_more_colours_than_the_sweep_kernel_takes():
    problem = {"ensemble": {"type": "planted_coloring", "n": 300, "c": 280, "colors": 150, "beta": 100}}
    assert solve(problem).problems[0].value == 0


def test_the_users_own_colouring_is_kept_if_none_is_better():
    found = solve(CLIQUE, initial_solutions=[[2, 2, 2, 1, 1, 0, 0]], target=5).problems[0]
    assert (list(found.solution), found.found_by) == ([2, 2, 2, 1, 1, 0, 0], "initial")


def test_a_time_limit_ends_the_search():
    assert solve(HARD, time_limit=0.05).stop_reason == "time_limit"


def test_colourings_share_a_job_with_other_problems_and_survive_a_resume():
    body = {
        "kind": "fine_tune",
        "seed": 1,
        "problems": [HARD | {"count": 2}, {"type": "maxcut", "n": 2, "edges": [[0, 1]]}],
    }
    host = Host("yield", period=7)
    resumed, whole = host.finish(body).result, Host(store=host.store).finish(body).result
    assert host.yields > 1
    assert resumed.problems == whole.problems
    assert [problem.type for problem in whole.problems] == ["coloring", "coloring", "maxcut"]


def test_colors_makes_any_graph_a_colouring_of_its_plain_edges():
    problem = read_problem(b"3 3\n1 2 5\n2 3 -2\n3 3 1\n", colors=3)
    assert problem.edges.to_list() == [(0, 1, 1), (1, 2, 1)]
    assert "3 colours" in problem.source.notes[0]
    assert read_problem(problem.model_dump_json().encode(), colors=2).colors == 2
    with pytest.raises(InvalidInputError, match="colors needs a graph"):
        read_problem(b"# vartype=SPIN\n0 1 1\n", colors=3)
    with pytest.raises(InvalidInputError, match="colors"):
        read_problem(b"2 1\n1 2 1\n", colors=1)


def test_fewer_colourings_than_asked_for_get_a_note():
    found = solve({"type": "coloring", "n": 2, "edges": [[0, 1]], "colors": 2}, keep=3).problems[0]
    assert [each.value for each in found.solutions] == [0]
    assert found.notes == ["Only 1 of the 3 solutions to keep were found."]
