from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from metavmc.formats import names


def with_equal_first_hashes(name):
    return hash(name) if name.endswith(" ") else 0


@pytest.mark.parametrize("hashing", [hash, with_equal_first_hashes])
@given(st.lists(st.lists(st.text("abé", max_size=2), min_size=1), min_size=1))
def test_names_are_numbered_as_they_first_occur(hashing, blocks):
    numbering, listed = names.Numbering(), [name for block in blocks for name in block]
    with mock.patch.object(names, "hash", hashing, create=True):
        for block in blocks:
            numbering.add(block)
    distinct, numbers = numbering.finish()
    assert distinct == list(dict.fromkeys(listed))
    assert [distinct[number] for number in numbers] == listed
