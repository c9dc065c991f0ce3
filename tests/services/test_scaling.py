from itertools import pairwise

import pytest

from elision.services.scaling import Sizer, Window

STARVED, FULL = Window(0.5, 0, 1), Window(0, 1, 1)


def sizes(sizer, size, world, windows):
    seen = [size]
    for _ in range(windows):
        seen.append(sizer.decide(seen[-1], world(seen[-1])))
    return seen


def test_a_starved_learner_grows_a_busy_crew_to_its_bound_and_no_other():
    assert sizes(Sizer(1, 6), 1, lambda _: STARVED, 5) == [1, 2, 3, 5, 6, 6]
    assert sizes(Sizer(1, 6), 2, lambda _: STARVED._replace(load=0.4), 9) == [2] * 10


@pytest.mark.parametrize("window", [FULL, STARVED._replace(load=0.1)], ids=["full buffer", "idle crew"])
def test_a_crew_shrinks_slowly_to_its_bound(window):
    assert sizes(Sizer(2, 8), 4, lambda _: window, 9) == [4, 4, 4, 3, 3, 3, 2, 2, 2, 2]


def test_a_busy_crew_stays_while_the_learner_is_just_fed():
    assert set(sizes(Sizer(1, 8), 4, lambda _: Window(0.01, 0.2, 0.9), 20)) == {4}


def test_where_no_size_fits_it_does_not_flap():
    seen = sizes(Sizer(1, 4), 1, lambda size: STARVED if size < 4 else FULL, 1000)
    tries = [at for at, (old, new) in enumerate(pairwise(seen)) if new < old]
    assert seen.count(4) > 985
    assert len(tries) > 3
    assert all(later > 1.8 * earlier for earlier, later in pairwise(b - a for a, b in pairwise(tries)))
