from contextlib import closing
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given

from elision.rollout.errors import RunError
from elision.services.buffer import records, segments
from tests.episodes import calls, episode_of


def plain(episode):
    def values(item):
        return {field.name: np.asarray(getattr(item, field.name)).tolist() for field in fields(item)}

    return values(episode) | {"turns": list(map(values, episode.turns))}


def batch(number):
    return records.encode(records.of(episode_of([([1, 2], [3])], name=str(number))))


@given(calls(), calls())
def test_interleaved_episodes_come_back_whole(first, second):
    marks = {0: {"omitted": (1, 3), "text": "é\0", "empty_thought": True}}
    episodes = episode_of(first, 0.25, name="a", marks=marks), episode_of(second, name="b", group=7)
    stream = sorted(((e, i) for e in episodes for i in range(len(e.turns))), key=lambda record: record[1])
    stream += [(episode, None) for episode in episodes]
    wire = [records.to_bytes(records.encode(stream[at : at + 3])) for at in range(0, len(stream), 3)]
    for sent in (wire, [data for data in wire for _ in range(2)], wire + wire):
        assert list(map(plain, records.episodes(map(records.from_bytes, sent)))) == list(map(plain, episodes))


def test_an_episode_that_lacks_a_turn_never_ends():
    episode = episode_of([([1], [2]), ([1, 2, 3], [4]), ([1, 2, 3, 4, 5], [6])])
    for lost in range(3):
        assert not list(
            records.episodes([records.encode([(episode, i) for i in (0, 1, 2, None) if i != lost])])
        )


def test_segments_rotate_and_any_arrow_reader_opens_them(tmp_path):
    with closing(segments.SegmentWriter(tmp_path, 5000)) as log:
        for number in range(10):
            log.append(batch(number))
    tables = [pa.ipc.open_stream(path.read_bytes()).read_all() for path in sorted(tmp_path.iterdir())]
    assert len(tables) > 2
    assert sum(map(len, tables)) == 20
    assert tables[0].schema.metadata == {b"elision.format": b"3"}
    assert [episode.episode_id for episode in records.episodes(segments.read(tmp_path))] == list("0123456789")


def test_a_write_cut_short_at_any_byte_loses_only_itself(tmp_path):
    with closing(segments.SegmentWriter(tmp_path)) as log:
        log.append(batch(0))
        [path] = tmp_path.iterdir()
        acknowledged = path.stat().st_size
        log.append(batch(1))
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        assert len(list(segments.read(tmp_path))) == (size >= acknowledged)
        # After a power cut a file may have its full length, and not all of its data.
        for filler in (b"\0", b"\xa7"):
            path.write_bytes(whole[:size].ljust(len(whole), filler))
            found = list(segments.read(tmp_path))
            assert found == [batch(0), batch(1)][: max(len(found), size >= acknowledged)]


@pytest.mark.parametrize("place", ["schema", "header", "tokens"])
def test_damage_in_the_middle_is_an_error(tmp_path, place):
    with closing(segments.SegmentWriter(tmp_path)) as log:
        log.append(batch(0))
        log.append(batch(1))
    [path] = tmp_path.iterdir()
    data, header = bytearray(path.read_bytes()), len(records.SCHEMA.serialize())
    start = {
        "schema": 8,
        "header": header + 8,
        "tokens": data.index(np.int32([1, 2]).tobytes(), header + 1200),
    }[place]
    data[start : start + 40] = b"\xff" * 40
    path.write_bytes(data)
    with pytest.raises(RunError, match="damaged"):
        list(segments.read(tmp_path))


def test_segments_of_format_1_open_whole(tmp_path):
    episode = episode_of([([1, 2], [3]), ([1, 4], [5])])
    old = (
        records.encode(records.of(episode))
        .drop_columns(["is_note", "position"])
        .replace_schema_metadata({"elision.format": "1"})
    )
    (tmp_path / "turns-00000001.arrows").write_bytes(bytes(old.schema.serialize()) + bytes(old.serialize()))
    later = episode_of([([1], [2])], name="later")
    with closing(segments.SegmentWriter(tmp_path)) as log:
        log.append(records.encode(records.of(later)))
    assert list(map(plain, records.episodes(segments.read(tmp_path)))) == [plain(episode), plain(later)]
