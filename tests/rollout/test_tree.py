from hypothesis import given

from elision.rollout import tree
from elision.rollout.ledger import PRICES, count
from tests.episodes import calls, episode_of


@given(calls())
def test_every_turn_comes_back_as_it_was_sampled(made):
    turns = episode_of(made).turns
    for index, (context, sampled) in enumerate(made):
        assert tree.context(turns, index).tolist() == context
        assert tree.path(turns, index).tolist() == context + sampled


@given(calls())
def test_each_turn_lies_on_exactly_one_branch(made):
    turns = episode_of(made).turns
    branches = tree.branches(turns)
    assert sorted(index for branch in branches for index in branch) == list(range(len(made)))
    for branch in branches:
        tip = tree.path(turns, branch[-1]).tolist()
        assert all(tip[: turns[index].length] == made[index][0] + made[index][1] for index in branch)


@given(calls())
def test_uncached_is_the_input_that_no_earlier_call_has_as_a_prefix(made):
    prefixes, uncached = set(), 0
    for context, sampled in made:
        uncached += sum(tuple(context[:end]) not in prefixes for end in range(1, len(context) + 1))
        path = context + sampled
        prefixes |= {tuple(path[:end]) for end in range(1, len(path) + 1)}
    assert count(episode_of(made).turns).uncached == uncached


def test_full_and_partial_trajectories_are_views_of_one_tree():
    made = [([1], [2]), ([1, 2, 30, 31], [4]), ([1, 2, 9, 4, 50], [6])]
    turns = episode_of(made).turns
    assert tree.branches(turns) == [[0, 1], [2]]
    assert tree.full_trajectory(turns).tolist() == [1, 2, 9, 4, 50, 6]
    assert tree.path(turns, 1).tolist() == [1, 2, 30, 31, 4]


def test_ledger_of_two_calls():
    turns = episode_of([([1] * 100, [2] * 20), ([1] * 100 + [2] * 20 + [3] * 50, [4] * 10)]).turns
    ledger = count(turns)
    assert (ledger.generated, ledger.transcript, ledger.input, ledger.uncached) == (30, 180, 270, 150)
    assert ledger.billed == 120 * 0.1 + 150 * 1.25 + 30 * 5
    assert count(turns, PRICES["flat"]).billed == 270 + 30 * 5
