from collections import Counter

import numpy as np
import pytest

from metavmc.spec.terms import Terms, sorted_pairs


@pytest.mark.parametrize("span", [1, 7, 1000, 2**30], ids="span {}".format)
def test_pairs_are_sorted_stably_even_where_keys_and_positions_outgrow_a_word(span):
    first, second = span - 1 - np.random.default_rng(0).integers(min(span, 40), size=(2, 500))
    pairs = list(zip(np.minimum(first, second), np.maximum(first, second), strict=True))
    rows, cols, order, repeated = sorted_pairs(first, second, span)
    assert list(zip(rows, cols, strict=True)) == sorted(pairs)
    assert list(range(500) if order is None else order) == sorted(range(500), key=pairs.__getitem__)
    assert (~repeated).sum() + 1 == len(set(pairs))


def test_repeats_add_up_and_the_terms_own_their_arrays():
    first, second, values = np.random.default_rng(0).integers(6, size=(3, 100))
    sums = Counter()
    for i, j, value in zip(first, second, values - 2, strict=True):
        sums[min(i, j), max(i, j)] += value
    terms = Terms.of(first, second, values - 2)
    assert terms.to_list() == [(*pair, value) for pair, value in sorted(sums.items()) if value]
    again = Terms.of(*(given := (terms.rows, terms.cols, terms.values)))
    assert not any(map(np.shares_memory, given, (again.rows, again.cols, again.values)))
