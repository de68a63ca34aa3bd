import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from tests.methods.helpers import pool


def matched(first, second, start):
    """The sorted sizes of each sample's groups, in each test."""
    ids = (np.repeat(np.arange(len(sizes)), sizes) for sizes in (first, second))
    x, y = (pd.DataFrame({"g": g, "v": np.arange(len(g))}) for g in ids)
    return [
        [sorted(np.unique(rows.groups[mask], return_counts=True)[1]) for mask in rows.masks]
        for rows in pool(x, y.assign(g=y.g + start), group="g").matched(np.random.default_rng(0))
    ]


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=2, max_size=6))
def test_both_samples_end_with_the_same_sizes(pairs):
    first, second = np.transpose(pairs)
    assert matched(first, second, 0) == [[sorted(np.minimum(first, second))] * 2]
    whole, *cut = matched(first, second, 100)
    assert whole == [sorted(first), sorted(second)]
    assert cut == ([] if whole[0] == whole[1] else [[list(np.minimum(*whole))] * 2])


def test_more_groups_take_on_the_sizes_of_fewer_in_proportion():
    assert matched([1, 3], [9] * 6, 100)[1] == [[1, 3], [1, 1, 1, 3, 3, 3]]
