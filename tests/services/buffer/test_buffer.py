import asyncio

import pytest

from elision.rollout.errors import RoleLost, RunError
from elision.services.buffer import records, segments
from elision.services.buffer.books import Books
from tests.episodes import episode_of


def play(buffer, group_id, version=0, statuses=("done", "done"), first=0, close=True):
    for place, status in enumerate(statuses, first):
        episode = episode_of(
            [([1, 2], [3] * (place + 1))], version=version, name=f"{group_id}-{place}", group=group_id
        )
        episode.status = status
        buffer.append(records.encode(records.of(episode)))
    if close:
        buffer.close_groups(group_id)


async def waits(work):
    task = asyncio.ensure_future(work)
    await asyncio.sleep(0.02)
    return task.cancel()


async def admit_all(buffer):
    admitted = []
    while not await waits(task := asyncio.ensure_future(buffer.admit())):
        admitted.append(task.result()[:2])
    return admitted


async def train(buffer, step):
    metrics, stale = await buffer.form(step)
    groups = sorted({episode.group_id for episode in buffer.take(step)})
    buffer.publish(buffer.books.new_version(step))
    return groups, metrics["max_staleness"], stale


@pytest.mark.parametrize("staleness", [0, 2])
async def test_admission_stops_at_what_can_be_trained_in_time(open_buffer, staleness):
    buffer = open_buffer(groups=2, staleness=staleness)
    assert len(await admit_all(buffer)) == 2 * (staleness + 1)
    play(buffer, 0)
    play(buffer, 1)
    await buffer.form(1)
    assert await admit_all(buffer) == []  # not until the generators have the new weights
    buffer.publish(buffer.books.new_version(1))
    assert len(await admit_all(buffer)) == 2


async def test_the_learner_waits_for_a_straggler_and_trains_it_at_the_limit(open_buffer):
    buffer = open_buffer()
    await admit_all(buffer)
    play(buffer, 1)
    assert await train(buffer, 1) == ([1], 0, [])
    await admit_all(buffer)
    play(buffer, 2, version=1)
    assert await waits(buffer.form(2))
    play(buffer, 0)
    assert await train(buffer, 2) == ([0], 1, [])
    assert buffer.books.dropped == {}


async def test_past_its_deadline_a_straggler_is_dropped_as_stale(open_buffer):
    buffer = open_buffer(patience=0.05)
    await admit_all(buffer)
    play(buffer, 1)
    await train(buffer, 1)
    await admit_all(buffer)
    play(buffer, 2, version=1)
    assert await train(buffer, 2) == ([2], 0, [0])
    play(buffer, 0)
    assert buffer.books.dropped == {0: "stale"}
    assert await waits(buffer.form(3))


async def test_a_straggler_that_the_batch_cannot_do_without_is_replaced(open_buffer):
    buffer = open_buffer(groups=2, staleness=0, patience=0.3)
    await admit_all(buffer)
    training = asyncio.ensure_future(train(buffer, 1))
    await asyncio.sleep(0.4)
    assert buffer.books.dropped == {}  # where all are slow, none is a straggler
    play(buffer, 1)
    group_id, *_ = await asyncio.wait_for(buffer.admit(), 5)
    play(buffer, group_id)
    assert await training == ([1, 2], 0, [0])


async def test_stragglers_that_take_up_all_the_room_are_replaced(open_buffer):
    buffer = open_buffer(staleness=2, patience=0.05)
    await admit_all(buffer)
    play(buffer, 2)
    await train(buffer, 1)
    assert await admit_all(buffer) == [(3, 3)]
    training = asyncio.ensure_future(train(buffer, 2))
    group_id, *_ = await asyncio.wait_for(buffer.admit(), 5)
    play(buffer, group_id, version=1)
    assert await training == ([4], 0, [0, 1])  # nothing has overtaken group 3 for that long


async def test_a_group_one_step_past_the_limit_is_counted_as_stale(open_buffer):
    buffer = open_buffer()
    for step in (1, 2):
        await admit_all(buffer)
        play(buffer, step - 1)
        assert await train(buffer, step) == ([step - 1], step - 1, [])
    await admit_all(buffer)
    play(buffer, 2, version=0)
    play(buffer, 3, version=2)
    assert await train(buffer, 3) == ([3], 0, [2])
    assert buffer.books.dropped == {2: "stale"}


async def test_a_group_left_with_one_episode_is_counted_and_replaced(open_buffer):
    buffer = open_buffer(staleness=0)
    await buffer.admit()
    play(buffer, 0, statuses=("done", "failed", "failed"))
    await buffer.admit()
    play(buffer, 1, statuses=("done", "failed", "truncated"))
    metrics, _ = await buffer.form(1)
    assert [episode.episode_id for episode in buffer.take(1)] == ["1-0", "1-2"]
    assert (metrics["episodes"], metrics["dropped_groups"]) == (2, {"alone": 1})


async def test_a_full_buffer_admits_nothing_until_the_learner_takes_some(open_buffer):
    buffer = open_buffer(staleness=5, capacity=7)
    await buffer.admit()
    play(buffer, 0)
    assert await waits(buffer.admit())
    await buffer.form(1)
    assert not await waits(buffer.admit())


async def test_after_a_crash_logged_batches_come_again_and_no_task_is_lost(open_buffer, tmp_path):
    before = open_buffer(staleness=2)
    for step in (1, 2):
        await admit_all(before)
        play(before, step - 1)
        await train(before, step)
    rewards = [episode.reward for episode in before.take(2)]
    await admit_all(before)
    play(before, 3, version=1)  # closed and waiting, while groups 2 and 4 are in flight
    play(before, 2, statuses=["done"], close=False)
    tear(tmp_path)

    after = open_buffer(trained=1, serving=1, staleness=2)
    assert await after.admit() == (2, 2, range(2, 3))  # for the one episode that it lacks
    assert await waits(after.admit())  # group 4 was admitted on later weights than these
    assert (await train(after, 2))[0] == [1]
    assert [episode.reward for episode in after.take(2)] == rewards != [1, 1]
    assert after.books.version_steps == [0, 1, 2, 2]  # step 2 has a new version
    assert await admit_all(after) == [(4, 4)]
    play(after, 2, version=3, statuses=["done"], first=2)
    assert (await train(after, 3))[0] == [2]
    assert [episode.episode_id for episode in after.take(3)] == ["2-0", "2-2"]
    assert await admit_all(after) == [(5, 5)]
    assert after.books.dropped == {}


def tear(folder):
    for path in (*folder.glob("*.arrows"), *folder.glob("*.jsonl")):
        path.write_bytes(path.read_bytes() + b"\xff\xff\xff\xff\x40")


async def test_a_new_buffer_leaves_a_group_with_the_worker_that_has_it(open_buffer):
    before = open_buffer()
    await admit_all(before)
    episode = episode_of([([1], [2]), ([1, 2, 3], [4])], name="long")
    before.append(records.encode([(episode, 0)]))
    after = open_buffer(playing=[0])
    assert await admit_all(after) == [(1, 1)]
    after.append(records.encode([(episode, 0), (episode, 1), (episode, None)]))
    play(after, 0, statuses=["done"])
    await after.form(1)
    assert [len(episode.turns) for episode in after.take(1)] == [2, 1]


async def test_a_group_that_loses_its_worker_completes_and_the_books_say_what_was_cut_short(
    open_buffer, tmp_path
):
    buffer = open_buffer(staleness=0)
    assert await buffer.admit() == (0, 0, range(2))
    assert Books(tmp_path, 2).tally(0)["in_flight"] == 2
    play(buffer, 0, statuses=["done"], close=False)
    buffer.append(records.encode([(episode_of([([1], [2])], name="0-1"), 0)]))
    buffer.release(0)
    assert await buffer.admit() == (0, 0, range(2, 3))
    play(buffer, 0, statuses=["failed", "done", "done"], first=2)  # the last is the lost worker's, come late
    await buffer.form(1)
    assert [episode.episode_id for episode in buffer.take(1)] == ["0-0", "0-3"]
    dropped = {"failed": 1, "interrupted": 2}
    expected = {"admitted": 5, "trained": 0, "waiting": 2, "in_flight": 0, "dropped": dropped}
    assert Books(tmp_path, 2).tally(0) == expected
    assert Books(tmp_path, 2).tally(1) == expected | {"trained": 2, "waiting": 0}


async def test_a_buffer_that_was_replaced_acknowledges_nothing_and_spoils_nothing(open_buffer, tmp_path):
    old = open_buffer()
    await old.admit()
    play(old, 0, statuses=["done"], close=False)
    new = open_buffer()
    with pytest.raises(RoleLost, match="taken over"):
        play(old, 0, statuses=["done"], first=1, close=False)
    with pytest.raises(RoleLost, match="taken over"):
        old.skip(0)
    assert await admit_all(new) == [(0, 0), (1, 1)]
    assert Books(tmp_path, 2).unsettled == {0, 1}


async def test_old_segments_go_but_never_one_that_a_checkpoint_needs(open_buffer, tmp_path):
    buffer = open_buffer(staleness=0, keep_bytes=1)
    for step in range(1, 6):
        await buffer.admit()
        play(buffer, step - 1, version=step - 1)
        await train(buffer, step)
    buffer.retain(3)
    assert {episode.group_id for episode in records.episodes(segments.read(tmp_path))} == {3, 4}
    assert set(buffer.books.groups) == {3, 4}
    assert Books(tmp_path, 2).tally(5)["trained"] == 10
    assert len(open_buffer(trained=3).take(4)) == 2
    with pytest.raises(RunError, match="missing"):
        open_buffer(trained=2)


async def test_a_journal_that_dropped_an_interrupted_group_gets_its_task_again(open_buffer, tmp_path):
    (tmp_path / "journal.jsonl").write_text(
        '{"event": "admit", "task": 0}\n{"event": "drop", "group": 0, "reason": "interrupted"}\n'
    )
    assert await admit_all(open_buffer()) == [(1, 0), (2, 1)]
    assert Books(tmp_path, 2).tally(0)["dropped"] == {"interrupted": 2}
