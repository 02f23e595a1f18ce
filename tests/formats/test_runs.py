"""Runs of plain nodes and edges skip the general parsers, and must read as those would read them."""

from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metavmc.errors import InvalidInputError
from metavmc.formats import graphs
from metavmc.formats.files import read_problem

GML = (
    "graph [\n" + "".join(f'node [ id {k} label "&lt;{k}" ]\n' for k in range(13)),
    [
        "edge [ source {} target {} ]",
        "edge [\n id 7\n source {}\n target {}\n weight 2.5\n]",
        "edge [ source {} target {} value -3 ]",
        'edge [ target {1} source {0} Weight 4 label "edge [ source 0 target 12 ]" ]',
        "# edge [ source {} target {} ]\n",
        "graphics [ edge [ source {} target {} ] ]",
        "edge [ source {} target {} weight heavy ]",
    ],
    "]",
)
GRAPHML = (
    '<?xml version="1.0"?>\n<graphml><key id="w" attr.name="weight"><default>7</default></key>\n<graph>'
    + "".join(f'<node id="{k}"/>' for k in range(13)),
    [
        '<edge source="{}" target="{}" />',
        '<edge id="e" source="{}" target="{}">\n <data key="w">2.5</data>\n</edge>',
        '<edge source="{}" target="{}"><data key="colour">3</data></edge>',
        '<edge source="{}" target="{}"><data key="w">&#52;</data></edge>',
        '<!-- <edge source="{}" target="{}"/> -->',
        '<desc><![CDATA[<edge source="{}" target="{}"/>]]></desc>',
        '<edge source="{}" target="{}"><data key="w">heavy</data></edge>',
    ],
    "</graph></graphml>",
)


def outcome(text):
    try:
        return read_problem(text.encode())
    except InvalidInputError as error:
        return str(error)


@pytest.mark.parametrize(("head", "forms", "tail"), [GML, GRAPHML], ids=["gml", "graphml"])
@given(
    choices=st.lists(st.integers(0, 6), min_size=1, max_size=12),
    gap=st.sampled_from([" ", "\n", "\r\n", "\r"]),
    window=st.sampled_from([100, 2**16]),
)
def test_runs_give_the_same_problem_or_the_same_line_of_a_fault(head, forms, tail, choices, gap, window):
    text = head + gap.join(forms[choice].format(k, k + 1) for k, choice in enumerate(choices)) + tail
    with mock.patch.object(graphs.Runs, "take", return_value=None):
        expected = outcome(text)
    assert isinstance(expected, str) <= (6 in choices)
    with mock.patch.object(graphs, "_RUN", window):
        assert outcome(text) == expected
