from tests.examples.manual import scripts_of


def test_the_quantum_page_runs_as_written():
    names = {}
    exec("\n".join(code for language, code in scripts_of("docs/quantum.md") if language == "python"), names)
    assert names["found"].quantum.sector.value == 2
    order = [group.quantum.observables["order"].mean for group in names["sweep"].groups]
    assert order[0] > 0.3 > 0.1 > order[-1]
