import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from elision.trainer.packing import pack, plan
from elision.trainer.rows import rows_of
from tests.episodes import calls, episode_of, random_groups


def rows_from(episodes):
    return [row for episode in episodes for row in rows_of(episode.turns, range(len(episode.turns)))]


def visible(batch):
    index = np.arange(len(batch.ids))
    return (index[None] <= index[:, None]) & (index[:, None] < batch.ends[None])


@given(st.lists(calls(), min_size=1, max_size=4), st.integers(1, 60), st.integers(1, 4))
def test_whatever_the_packing_each_sampled_token_is_predicted_once_from_its_own_context(made, limit, ranks):
    expected = [
        (context + sampled[:at], sampled[at], turn)
        for episode in made
        for turn, (context, sampled) in enumerate(episode)
        for at in range(len(sampled))
    ]
    packs, predicted = plan(rows_from(map(episode_of, made)), limit, ranks), []
    assert len(packs) % ranks == 0
    for rows in packs:
        batch = pack(rows)
        sees = visible(batch)
        assert len(batch.ids) <= limit or len(rows) == 1
        assert batch.positions.tolist() == (sees.sum(1) - 1).tolist()
        predicted += zip(
            [batch.ids[sees[s]].tolist() for s in batch.sources], batch.targets, batch.advantages, strict=True
        )
    assert sorted(predicted) == sorted(expected)


@given(st.lists(calls(), min_size=1, max_size=4))
def test_a_pack_holds_each_distinct_prefix_once(made):
    rows = rows_from(map(episode_of, made))
    [together] = plan(rows, 10**6)
    assert len(pack(together).ids) == len(
        {tuple(row.ids[: end + 1]) for row in rows for end in range(len(row.ids))}
    )


def test_packs_are_cut_between_episodes_rather_than_inside_one():
    def branching(first):
        trunk = [first] * 40
        return episode_of([([9, *trunk, tip], [tip]) for tip in range(4)])

    packs = plan(rows_from(map(branching, range(3))), max_tokens=95)
    assert [len(pack(rows).ids) for rows in packs] == [49] * 3


def test_ranks_get_even_shares():
    rows = rows_from(episode for group in random_groups(0, sizes=[8] * 8) for episode in group)
    sizes = [len(pack(share).ids) for share in plan(rows, 10**6, ranks=4)]
    assert len(sizes) == 4
    assert max(sizes) < 1.2 * min(sizes)


def test_shares_are_even_in_attention_and_not_only_in_tokens():
    long, short = (
        [[first] * length for first in firsts] for length, firsts in ((1000, range(8)), (50, range(8, 168)))
    )
    rows = rows_from(episode_of([(context, [1])]) for context in long + short)

    def spread(**options):
        costs = [(1 + pack(share).positions / 200).sum() for share in plan(rows, 10**6, 4, **options)]
        return max(costs) / np.mean(costs)

    assert spread() > 1.4
    assert spread(horizon=200) < 1.15
