"""Each reader gives a problem or a clear error, and nothing else."""

import csv
import gzip
import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.formats.samples import FILES

from metavmc.errors import InvalidInputError
from metavmc.formats.files import FORMATS, read_problem
from metavmc.spec.problems import PROBLEM

pytestmark = pytest.mark.filterwarnings("error")

PIECES = [
    *'0 1 2 3 -1 1.5 0,5 1e999 nan 99999999999999999999 a é p e c # % " , ; | [ ] { } < > : null'.split(),  # noqa: SIM905
    *("\n", "\r", " ", "\t", "\0", "\xa0", "\x0c", "\u2028", "²", "٣", '""', "source,target"),
]
pieces = st.lists(st.sampled_from(PIECES), max_size=4).map(lambda parts: "".join(parts).encode())
options = st.fixed_dictionaries(
    {},
    optional={
        "type": st.sampled_from(["maxcut", "qubo", "ising"]),
        "filename": st.sampled_from(["a.csv", "a.sparse", "a.qubo.gz"]),
    },
)


@st.composite
def damaged(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        lost = draw(st.sampled_from([0, 1, 2, 6, len(data)]))
        data = data[:start] + draw(pieces | st.binary(max_size=3)) + data[start + lost :]
    return data


def check(data, **options):
    with suppress(InvalidInputError):
        problem = read_problem(data, **options)
        assert PROBLEM.validate_json(problem.model_dump_json()) == problem


@pytest.mark.parametrize("format", FORMATS)
@given(data=st.data(), options=options)
def test_a_damaged_file(format, data, options):
    content = data.draw(damaged(FILES[format]))
    check(content, **options)
    check(content, format=format, **options)


@given(st.lists(pieces, max_size=12).map(b"".join) | st.binary() | damaged(gzip.compress(b"1 2", mtime=0)))
def test_any_bytes_in_any_format(content):
    for format in (None, *FORMATS):
        check(content, format=format)


@pytest.mark.parametrize(
    "format",
    [
        *("rudy", "orlib-bqp", "qbsolv", "matrix-market", "matrix"),
        *("gml", "graphml", "gexf", "json", "npy", "npz"),
    ],
)
def test_a_file_that_states_its_size_is_refused_wherever_it_is_cut(format):
    whole = FILES[format].rstrip()
    for length in range(len(whole)):
        with pytest.raises(InvalidInputError):
            read_problem(whole[:length], format=format)


names = st.text(st.characters(categories=["Lo", "Ll"]) | st.sampled_from(",;\"' 1"), max_size=6)


@given(
    names=st.lists(names.map("x{}y".format), min_size=2, max_size=8, unique=True),
    weights=st.lists(st.floats(-1e9, 1e9).filter(bool), min_size=7, max_size=7),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_names_and_weights_come_back_from_csv(names, weights, separator, quoting):
    edges = [(k, k + 1, weight) for k, weight in enumerate(weights[: len(names) - 1])]
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerow(["source", "target", "weight"])
    writer.writerows((names[i], names[j], f"{weight:.17e}") for i, j, weight in edges)
    problem = read_problem(text.getvalue().encode(), format="csv")
    assert (problem.labels, problem.edges.to_list()) == (names, edges)
