import unittest

import dimod
import dimod.testing
import pytest

import metavmc
from metavmc.errors import InvalidInputError
from metavmc.ocean import MetaVMCSampler


@dimod.testing.load_sampler_bqm_tests(MetaVMCSampler)
class TestDimodsOwnChecks(unittest.TestCase):
    def test_api(self):
        dimod.testing.assert_sampler_api(MetaVMCSampler())


def glass(n, vartype):
    model = dimod.generators.gnp_random_bqm(n, 0.5, "SPIN", random_state=1)
    model.scale(-1)
    model.relabel_variables({0: ("a", 1), 1: frozenset("b"), 2: "2", 3: 2.5})
    return model.change_vartype(vartype, inplace=False)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_reads_are_the_best_distinct_states(vartype):
    model = glass(10, vartype)
    found, exact = MetaVMCSampler().sample(model, num_reads=5, seed=1), dimod.ExactSolver().sample(model)
    assert list(found.record.energy) == pytest.approx(sorted(exact.record.energy)[:5])
    assert found.first.sample == exact.first.sample
    assert (found.info["optimal"], found.info["seed"], found.info["distinct"]) == (True, 1, 5)


def test_there_are_always_as_many_rows_as_reads():
    assert sorted(MetaVMCSampler().sample_ising({"a": 1}, {}, num_reads=4).record.energy) == [-1, -1, -1, 1]
    assert list(MetaVMCSampler().sample(dimod.BQM({}, {}, 2, "SPIN"), num_reads=3).record.energy) == [2] * 3


def test_a_seed_decides_the_result():
    first, second = (MetaVMCSampler().sample(glass(40, "SPIN"), num_reads=3, seed=7) for _ in range(2))
    assert (first.record == second.record).all()


def test_options_and_initial_states_reach_a_client():
    class Recording:
        def run(self, job):
            self.job = job
            return metavmc.run(job)

    model = dimod.BQM({"b": 1, "a": -1}, {}, 0, "BINARY")
    sampler = MetaVMCSampler(client := Recording())
    found = sampler.sample(model, initial_states=([[1, -1]], ["a", "b"]), time_limit=30, seed=None)
    assert (client.job["initial_solutions"], client.job["time_limit"]) == ([[0, 1]], 30)
    assert found.first.sample == {"a": 1, "b": 0}


def test_other_samplers_tuning_is_ignored_with_a_warning():
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning, match="num_sweeps"):
        assert MetaVMCSampler().sample_qubo({(0, 0): -1}, num_sweeps=10).first.energy == -1


@pytest.mark.parametrize(
    "options",
    [{"time_limt": 1}, {"num_reads": 0}, {"initial_states": {"b": 1}}, {"initial_states": {"a": 2}}],
)
def test_mistakes_are_refused_by_name(options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        MetaVMCSampler().sample_ising({"a": 1}, {}, **options)
