import torch
from tests.engine.dense_paulis import dense, drawn, states
from tests.examples.manual import scripts_of


def test_the_quantum_page_runs_as_written():
    names = {}
    exec("\n".join(code for language, code in scripts_of("docs/quantum.md") if language == "python"), names)
    assert names["found"].quantum.sector.value == 2
    order = [group.quantum.observables["order"].mean for group in names["sweep"].groups]
    assert order[0] > 0.3 > 0.1 > order[-1]


def test_the_page_on_families_evaluates_the_state_that_was_measured():
    names = {}
    exec("\n".join(code for _, code in scripts_of("docs/families.md")), names)
    found, (problem,) = names["result"].problems[0], drawn(names["family"], seed=7)
    spins = torch.from_numpy(states(8)).float()
    psi = torch.stack([names["log_psi"](state) for state in spins]).exp() * (spins.sum(1) == 0)
    psi = psi.numpy() / float(psi.norm())
    energy = (psi.conj() @ dense(8, problem.terms.to_strings()) @ psi).real
    assert found.quantum.converged
    assert abs(energy - found.value) < 4 * found.variational.error + 1e-4
