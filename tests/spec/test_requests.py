import json

import numpy as np
import pytest
import safetensors.numpy

import metavmc
from metavmc.errors import InvalidInputError
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC
from metavmc.spec.problems import PROBLEM, Source, pack_problem, unpack_problem
from metavmc.spec.starts import import_start

TRIANGLE = {"type": "maxcut", "n": 3, "edges": [[0, 1], [1, 2, 2.5], [0, 2]], "labels": ["a", "b", "c"]}
SPINS = {"type": "ising", "n": 2, "couplings": [[0, 1, -1]]}


@pytest.fixture(scope="module")
def store():
    store, ensemble = metavmc.LocalStore(), {"type": "problems", "problems": [TRIANGLE]}
    job = {
        "kind": "meta_train",
        "name": "three",
        "ensemble": ensemble,
        "conditioned": False,
        "outer_steps": 1,
    }
    metavmc.run(job, store=store)
    return store


def tune(*problems, **fields):
    return {"kind": "fine_tune", "problems": list(problems), **fields}


def train(ensemble, **fields):
    return {"kind": "meta_train", "ensemble": ensemble, **fields}


def nested(depth):
    return {"ensemble": {"type": "perturbed_weights", "base": nested(depth - 1)}} if depth else TRIANGLE


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (tune(TRIANGLE, step=3), "step: Extra inputs"),
        (tune(TRIANGLE, **{"time-limit": 3}), "time-limit: Extra inputs"),
        (tune(TRIANGLE | {"edges": [[0, 1, float("nan")]]}), r"problems.0.maxcut.edges.0.2: .* finite"),
        (tune(TRIANGLE | {"edges": [[0, 3]]}), "index 3, but with n = 3"),
        (tune(TRIANGLE | {"edges": [[0, 3, 0]]}), "index 3, but with n = 3"),
        (tune(TRIANGLE | {"edges": [[0, 1.5]]}), "edges.0.1: .* integer"),
        (tune(TRIANGLE | {"edges": [[0, 1, 1e300]]}), "at most 1e\\+100"),
        (tune(TRIANGLE | {"labels": ["a", "a", "b"]}), "3 distinct names"),
        (tune(SPINS | {"couplings": [[1, 1, 2]]}), "joins spin 1 to itself"),
        (tune(SPINS | {"fields": [1]}), "fields has 1 entries"),
        (tune({"n": 3}), "a problem needs 'type'"),
        (tune({"id": "absent"}), "problems.0: no problem has the id"),
        (tune(nested(8)), "nested more than"),
        (tune(*[{"ensemble": {"type": "sk"}, "count": 60_000}] * 2), "the limit for a job is 100,000"),
        (tune(TRIANGLE, initialization="absent"), "initialization: no initialization is called"),
        (
            tune(TRIANGLE, SPINS, initialization="three"),
            "three@1 does not fit problems.1: .* for 3 variables",
        ),
        (
            tune(TRIANGLE | {"labels": ["a", "b", "z"]}, initialization="three"),
            "no weights for the variable 'z'",
        ),
        (tune(TRIANGLE, initialization="three", hidden=9), "hidden: three@1 has 3 hidden units"),
        (tune(TRIANGLE, initial_solutions=[[0, 1]]), "no problem has 2 variables"),
        (tune(SPINS, initial_solutions=[[0, 1]]), "must be -1 or 1"),
        (tune(TRIANGLE, samples=60_000, optimizer={"type": "sr"}), "sr takes at most 8,192 samples"),
        (train({"type": "sk", "n": 100_000}), "would pass the limit"),
        (train({"type": "sk", "n": [9, 5]}), r"a range is \[smallest, largest\]"),
        (train({"type": "random_regular", "n": 5, "d": 3}), "even n \\* d"),
        (train({"type": "perturbed_graph", "base": SPINS}), "use perturbed_weights"),
        (train({"type": "perturbed_graph", "base": TRIANGLE, "n": 50}), "leave n out"),
        (train({"type": "sk", "n": [5, 9]}, conditioned=False), "set conditioned to true"),
        (train({"type": "sk"}, algorithm="maml", optimizer={"type": "adam"}), "use optimizer sgd"),
        (train({"type": "sk"}, initialization="builtin", conditioned=False), "must be true to go on"),
        (train({"type": "sk"}, name="random"), "reserved"),
        (train({"type": "sk"}, name="a@2"), "name: String should match"),
        ({"kind": "study", "ensemble": {"type": "sk"}, "starts": ["three"]}, "three@1 does not fit"),
        ({"kind": "study"}, "give one of ensemble"),
    ],
)
def test_a_bad_request_is_refused_with_its_field(store, body, message):
    for form in (body, json.dumps(body).encode()):
        with pytest.raises(InvalidInputError, match=message):
            admit(parse(JOB_SPEC, form), store)


def test_the_recorded_spec_names_things_by_id_and_reads_back(store):
    around = {"ensemble": {"type": "perturbed_graph", "base": TRIANGLE}, "count": 2}
    admitted = admit(parse(JOB_SPEC, tune(TRIANGLE, around, initialization="three@1")), store)
    recorded, (problem_id,) = admitted.spec.model_dump(mode="json"), admitted.problem_ids
    named = {"id": problem_id, "source": None}
    assert recorded["problems"][0] == recorded["problems"][1]["ensemble"]["base"] == named
    assert (
        {recorded["initialization"]} == admitted.initialization_ids == {store.find_initialization("three").id}
    )
    assert parse(JOB_SPEC, json.dumps(recorded).encode()) == admitted.spec


def test_a_problem_has_one_stored_form_however_it_is_written():
    rewritten = TRIANGLE | {
        "edges": [[2, 0], [2, 1, 2], [1, 1, 9], [1, 0, 1], [1, 2, 0.5]],
        "source": Source(format="rudy"),
    }
    packed, again, other = (
        pack_problem(parse(PROBLEM, body)) for body in (TRIANGLE, rewritten, TRIANGLE | {"edges": []})
    )
    assert packed == again != other
    assert unpack_problem(packed) == parse(PROBLEM, TRIANGLE)


def test_a_start_moves_between_stores_whole(store):
    other = metavmc.LocalStore()
    imported = other.import_initialization(store.export_initialization("three"))
    assert imported.scores == store.find_initialization("three").scores
    assert other.export_initialization("three") == store.export_initialization("three")
    with pytest.raises(InvalidInputError, match="'builtin' is reserved"):
        other.import_initialization(store.export_initialization("builtin"))


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (np.zeros((3, 2), np.float32), "shapes"),
        (np.full((3, 3), np.nan, np.float32), "finite"),
        (np.zeros((3, 3)), "float32"),
    ],
)
def test_a_damaged_start_is_refused(store, weight, message, tmp_path):
    (path := tmp_path / "start").write_bytes(store.export_initialization("three"))
    with safetensors.safe_open(path, "numpy") as file:
        damaged = safetensors.numpy.save(store.weights("three") | {"weight": weight}, file.metadata())
    with pytest.raises(InvalidInputError, match=message):
        import_start(damaged)


def test_other_files_are_no_starts(store):
    with pytest.raises(InvalidInputError, match="bare weights"):
        import_start(safetensors.numpy.save(store.weights("three")))
    with pytest.raises(InvalidInputError, match="not a safetensors file"):
        import_start(store.export_initialization("three")[:-4])
