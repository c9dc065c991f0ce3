"""Writes a run folder around given episodes, as training would have, in a fraction of the time."""

import json
import random
from contextlib import closing
from statistics import fmean

from elision.rollout import evaluation
from elision.rollout.ledger import PRICES
from elision.rollout.measures import summarize
from elision.services import activity, durable
from elision.services.buffer import records, segments
from elision.services.buffer.books import Books
from elision.services.buffer.journal import Journal
from elision.services.config.load import load
from elision.services.run_folder import RunFolder

START = 1_800_000_000
_LEARNT = ("loss", "kl", "entropy", "clip_fraction", "logprob_gap", "grad_norm", "mean_staleness")


def write_run(path, tokenizer, batches, *overrides, step_seconds=10, segment_bytes=segments.SEGMENT_BYTES):
    """`batches` has each step's groups, which are given their ids. The last is also the evaluation's."""
    folder, config = RunFolder(path), load("quickstart", [f"run.dir={path}", *overrides])
    rng, metrics, episodes = random.Random(0), [], []
    with folder.claim(config):
        tokenizer.save_pretrained(folder.weights(0))
        folder.buffer.mkdir()
        journal, log = Journal(folder.buffer), segments.SegmentWriter(folder.buffer, segment_bytes)
        books = Books(folder.buffer, config.algorithm.group_size, journal.append)
        with closing(journal), closing(log), journal.one_write():
            for step, groups in enumerate(batches, 1):
                episodes = _store(books, log, step, groups)
                metrics.append(_metrics(episodes, step, step_seconds, rng))
        durable.write_lines(folder.metrics, metrics)
        with folder.activity.open("w") as file:
            for second in range(2, len(metrics) * step_seconds + 1, 2):
                print(json.dumps(window(second, second // step_seconds, rng.random())), file=file)
        if episodes:
            folder.evaluation("rl").mkdir(parents=True)
            with closing(segments.SegmentWriter(folder.evaluation("rl"))) as log:
                for batch in records.encode_episodes(episodes):
                    log.append(batch)
            result = evaluation.report(episodes, PRICES["default"], 1, _is_mix(episodes))
            folder.record_stage("rl", {"step": len(metrics), **result})
    return folder


def _store(books, log, step, groups):
    numbered = {books.admit(step - 1, log.number): group for group in groups}
    for number, group in numbered.items():
        for place, episode in enumerate(group):
            episode.group_id, episode.episode_id = number, f"{number}-{place}"
        books.close(number, [episode for episode in group if episode.status != "failed"], {})
    episodes = [episode for group in groups for episode in group]
    for batch in records.encode_episodes(episodes):
        log.append(batch)
    books.form_batch(list(numbered))
    books.new_version(step)
    return episodes


def _is_mix(episodes):
    return len({episode.env for episode in episodes}) > 1


def _metrics(episodes, step, seconds, rng):
    waited = rng.random() * seconds
    return {
        "step": step,
        **summarize(episodes, PRICES["default"], _is_mix(episodes)),
        "reward": fmean(episode.reward for episode in episodes),
        "omission_reward": fmean(episode.omission_reward for episode in episodes),
        **{name: rng.random() for name in (*_LEARNT, "groups_with_spread")},
        "max_staleness": 1,
        **dict.fromkeys(("sampled_tokens", "generated_during_step"), 1000),
        "wait_seconds": waited,
        "learn_seconds": seconds - waited,
        "step_seconds": seconds,
        "time": START + step * seconds,
    }


def window(second, step, share):
    """A line of `activity.jsonl`, in which the learner learns for this `share` of the time."""
    share, rest = round(share, 3), round(1 - share, 3)
    doing = {
        activity.LEARNER: {activity.LEARNING: share, activity.FOR_BATCH: rest},
        activity.GENERATOR: {"sampling": rest},
        activity.WORKER: {activity.FOR_GENERATOR: rest, f"{activity.FOR_ENVIRONMENT}babyai": share},
        f"{activity.HOST}babyai": {"stepping": share},
        activity.BUFFER: {"holding a whole batch": share},
    }
    roles = {role: {"size": 1, "cpu": 0.4, "doing": shares} for role, shares in doing.items()}
    return {"time": START + second, "seconds": 2, "step": step, "stage": activity.RL, "roles": roles}
