import random

import pytest
from scipy import stats

from elision.rollout import evaluation, tree
from elision.rollout.intervals import amount, average, share
from elision.rollout.ledger import PRICES
from elision.trainer.divergence import log_ratios
from elision.trainer.scorer import Scorer
from tests.episodes import episode_of, random_groups
from tests.models import stock_logprobs, stock_model


def attempt(task, success, length=3, **marks):
    episode = episode_of([([1], [2]), ([1, 2, 3], [4] * length)], float(success), marks={1: marks})
    episode.task_id = task
    return episode


def test_a_count_has_no_negative_bound():
    assert average([1, 9]).low < 0
    assert amount([1, 9]) == (5, 0, average([1, 9]).high)
    assert amount([100, 101]) == average([100, 101])


def test_intervals_are_those_of_scipy():
    for successes in (0, 7, 20):
        interval = stats.binomtest(successes, 20).proportion_ci(method="wilson")
        assert share([1] * successes + [0] * (20 - successes))[1:] == pytest.approx(interval)
    values = [random.Random(seed).random() for seed in range(5)]
    assert average(values)[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    assert average([3]) == (3, None, None)


def test_pass_at_k_is_over_tasks_and_leaves_out_faults():
    episodes = [attempt(task, n < wins) for task, wins in (("a", 0), ("b", 1), ("c", 4)) for n in range(4)]
    episodes.append(attempt("d", False))
    episodes[-1].status = "failed"
    report = evaluation.report(episodes, PRICES["default"], 4, by_env=False)
    assert [report[f"pass_at_{k}"] for k in (1, 2, 4)] == pytest.approx([5 / 12, 1.5 / 3, 2 / 3])
    assert (report["episodes"], report["tasks"]) == (12, 3)
    assert report["intervals"]["pass_at_1"] == pytest.approx(share([0, 0.25, 1])[1:])


def test_omissions_are_counted_by_turn_and_kind():
    episodes = [
        attempt("a", True, empty_thought=True),
        attempt("b", True, omitted=(1,)),
        episode_of([([1], [2])]),
    ]
    assert evaluation.report(episodes, PRICES["default"], 1, by_env=False)["omissions_by_turn"] == [
        {"turn": 1, "episodes": 3, "thoughts": 0, "observations": 0},
        {"turn": 2, "episodes": 2, "thoughts": 1, "observations": 1},
    ]


def test_gaps_are_paired_by_task():
    first = [attempt("a", True, 10), attempt("b", True, 500), attempt("only here", False, 9000)]
    gaps = evaluation.gaps([attempt("b", True, 497), attempt("a", True, 7)], first, PRICES["default"])
    assert gaps["transcript"] == (-3, -3, -3)
    assert gaps["pass_at_1"].mean == 0


def test_log_ratios_are_those_of_stock_transformers(model_path):
    [episodes] = random_groups(0, sizes=(4,))

    def plain(turns, index):
        other = stock_logprobs(
            stock_model(model_path), tree.context(turns, index), turns[index].sampled_ids, 0.3
        )
        return float(turns[index].logprobs.sum()) - other.sum().item()

    expected = [sum(plain(e.turns, index) for index in range(len(e.turns))) for e in episodes]
    assert log_ratios(Scorer(model_path, 1000), episodes, 0.3, 60) == pytest.approx(expected, abs=1e-2)
