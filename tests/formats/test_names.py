from hypothesis import given
from hypothesis import strategies as st

from metavmc.formats import arrow
from metavmc.formats.names import numbered

NAME = st.text("abé", max_size=2)


@given(st.lists(st.lists(st.tuples(NAME, NAME), min_size=1), min_size=1), st.booleans())
def test_names_are_numbered_as_they_first_occur(blocks, from_arrow):
    columns = [list(map(list, zip(*block, strict=True))) for block in blocks]
    if from_arrow:
        columns.append(arrow.parse("a , b\nc,a", ["string"] * 2, ",", ".", "").columns)
        blocks = [*blocks, [("a", "b"), ("c", "a")]]
    listed = [name for block in blocks for row in block for name in row]
    distinct, numbers = numbered(columns)
    assert distinct == list(dict.fromkeys(listed))
    assert [distinct[number] for number in numbers.ravel()] == listed
