from contextlib import ExitStack

from elision.rollout.generators.routing import Router


def test_groups_spread_out_and_each_stays_with_its_prefix():
    router = Router()
    with ExitStack() as turns:
        chosen = [
            [turns.enter_context(router.route(group, range(3))) for _ in range(8)] for group in range(3)
        ]
    assert chosen == [[0] * 8, [1] * 8, [2] * 8]
    with router.route(2, range(3)) as generator:
        assert generator == 2
    with router.route(2, [1, 7]) as generator:  # its own is gone
        assert generator == 7


def test_a_group_leaves_an_overloaded_generator():
    router = Router()
    with ExitStack() as turns:
        chosen = [turns.enter_context(router.route(0, range(2))) for _ in range(20)]
    assert chosen == [0] * 17 + [1] * 3
