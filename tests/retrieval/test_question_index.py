import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dedup.io.keys import is_among, packed

IDS = st.lists(st.text("01é", min_size=1, max_size=20))
KEYS = st.lists(st.integers(0, 9) | st.integers(0, 2**64 - 1))


@given(IDS, IDS)
def test_ids_of_any_length_are_found(values, others):
    wanted = values[::3] + others
    assert is_among(packed(values), packed(wanted)).tolist() == [key in wanted for key in values]


@given(KEYS, KEYS)
def test_numbers_are_found(values, wanted):
    found = is_among(np.array(values, np.uint64), np.array(wanted, np.uint64))
    assert found.tolist() == [key in wanted for key in values]
