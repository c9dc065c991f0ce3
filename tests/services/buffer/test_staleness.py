from hypothesis import given
from hypothesis import strategies as st

from elision.services.buffer.staleness import Staleness


@given(st.integers(1, 3), st.integers(0, 3), st.randoms())
def test_in_whatever_order_groups_finish_all_are_trained_in_time(groups_per_step, limit, random):
    staleness, steps = Staleness(groups_per_step, limit), 10
    oldest, closed, admitted, step, serving = {}, set(), 0, 0, 0
    while step < steps:
        while len(oldest) < staleness.room(serving, step, steps):
            oldest[admitted], admitted = serving, admitted + 1
        batch, straggler = staleness.choose(oldest, closed, step)
        running = sorted(oldest.keys() - closed)
        if batch and straggler is None:
            assert all(step - oldest.pop(group) <= limit for group in batch)
            step += 1
        elif running and (serving == step or random.random() < 0.7):
            closed.add(random.choice(running))
        else:
            assert serving < step, "nothing can move"
            serving += 1
    assert admitted == steps * groups_per_step
