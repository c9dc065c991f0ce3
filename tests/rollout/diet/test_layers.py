from hypothesis import given
from hypothesis import strategies as st

from elision.rollout.diet.layers import extended, inside, outside

ITEMS = st.sets(st.integers(0, 200), max_size=20)


@given(st.lists(ITEMS, max_size=20), ITEMS)
def test_few_layers_answer_as_one_set_does(additions, asked):
    layers, whole = (), set()
    for items in additions:
        layers, whole = extended(layers, items), whole | items
    assert (inside(layers, asked), outside(layers, asked)) == (asked & whole, asked - whole)
    assert sum(map(len, layers)) == len(whole)
    assert len(layers) <= len(whole).bit_length()
