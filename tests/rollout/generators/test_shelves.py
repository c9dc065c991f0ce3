import torch
from hypothesis import given
from hypothesis import strategies as st

from elision.rollout.generators.shelves import Shelves


@given(st.lists(st.one_of(st.integers(1, 3000), st.integers(-20, -1)), max_size=60))
def test_rows_keep_their_contents_and_stay_within_the_capacity(moves):
    shelves, held, seen = Shelves(torch.zeros(1, 2, 0, 1, 0, 1), 8000), {}, set()
    for owner, move in enumerate(moves, 1):
        if move > 0 and shelves.add(owner, move):
            shelves.row(owner)[:, :, :, :move] = owner
            held[owner] = move
        elif move < 0 and held:
            shelves.remove(gone := list(held)[move % len(held)])
            del held[gone]
        seen.update(shelves)
        assert sum(shelf.states[0, 0].numel() for shelf in seen) <= 8000
        for number, length in held.items():
            row = shelves.row(number)
            assert length <= row.shape[3] <= max(1.5 * length, length + 127)
            assert (row[:, :, :, :length] == number).all()
