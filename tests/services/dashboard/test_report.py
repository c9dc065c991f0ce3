"""What a report holds, whatever state its run is in."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models

from elision.rollout.episode import tokens
from elision.rollout.errors import UsageError
from elision.services import durable
from elision.services.buffer import segments
from elision.services.dashboard import report, series, timeline
from elision.services.dashboard.archive import Archive
from elision.services.dashboard.viewer import Texts
from tests.services.dashboard.conftest import LINK, STEPS
from tests.services.dashboard.pages import reported
from tests.services.dashboard.runs import START, window, write_run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report.html"


def trained(run):
    return [group for group in run["sample"] if group["source"] == "training"]


def test_the_sample_spans_training_in_whole_groups_with_their_advantages(original, out):
    [run] = reported(out, original.path)
    assert sorted(group["step"] for group in trained(run)) == [1, 5, 8, 12, 15, 19, 23, 26, 30]
    assert {group["episodes"][0]["env"] for group in trained(run)} == {"plain", LINK}
    for group in trained(run):
        *scored, failed = group["episodes"]
        expected = [[pytest.approx(sigmas / math.sqrt(3))] * 3 for sigmas in (-2, 1, 1)]
        assert [episode["advantages"] for episode in scored] == expected
        assert failed["status"] == "failed"
        assert not failed.keys() & {"reward", "advantages"}
        assert scored[0]["branches"] == ([[0, 1], [2]] if group["step"] > 15 else [[0, 1, 2]])
    assert [len(group["episodes"]) for group in run["sample"] if group["source"] == "rl"] == [8]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("sampling=partial", [0, pytest.approx(-2 / math.sqrt(3)), 0]), ("method=depo", None)],
)
def test_advantages_follow_the_runs_settings(tmp_path, tokenizer, batches, out, setting, expected):
    folder = write_run(tmp_path / "run", tokenizer, batches[-1:], f"algorithm.{setting}")
    [run] = reported(out, folder.path)
    assert trained(run)[0]["episodes"][0]["advantages"] == expected


def test_a_sample_that_runs_out_of_room_still_has_both_ends(original, out, monkeypatch):
    monkeypatch.setattr(report, "SAMPLE_BYTES", 20_000)
    [run] = reported(out, original.path)
    assert [group["step"] for group in trained(run)] == [STEPS, 1]


def test_omissions_by_turn_set_the_first_steps_against_the_last(original, out):
    [run] = reported(out, original.path)
    early, late = run["omissions"]["training"]
    assert (early["steps"], late["steps"]) == ([1, 10], [21, 30])
    assert [turn["thoughts"] + turn["observations"] for turn in early["turns"]] == [0, 0, 0]
    assert late["turns"][1] == {"turn": 2, "episodes": 60, "thoughts": 60, "observations": 60}
    assert run["training"].keys() == run["evaluation"].keys() == {"", "plain", LINK}


def test_only_the_segments_of_the_wanted_groups_are_read(original, monkeypatch):
    read, batches = [], segments.batches
    monkeypatch.setattr(segments, "batches", lambda path: read.append(path) or batches(path))
    assert list(map(len, Archive(original).groups([0, 59]).values())) == [4, 4]
    first, *between, last = segments.numbered(original.buffer).values()
    assert between
    assert read == [first, last]


def test_a_group_is_put_together_across_segments(folder):
    stored = segments.numbered(folder.buffer)
    rows = next(segments.batches(stored[1]))
    for path in stored.values():
        path.unlink()
    log = segments.SegmentWriter(folder.buffer, 1)
    for start in range(0, len(rows), 5):
        log.append(rows.slice(start, 5))
    found = Archive(folder).groups([1])[1]
    assert [(e.episode_id, len(e.turns)) for e in found[:3]] == [("1-0", 3), ("1-1", 3), ("1-2", 3)]


def test_a_trimmed_buffer_gives_what_is_left_even_if_it_is_trimmed_meanwhile(folder, out):
    archive = Archive(folder)
    segments.trim(folder.buffer, 0, needed=3)
    assert archive.groups([0, 59]).keys() == {59}
    [run] = reported(out, folder.path)
    first = run["stored"]["steps"][0]
    assert (
        1
        < first
        == min(group["step"] for group in trained(run))
        == run["omissions"]["training"][0]["steps"][0]
    )
    assert run["training"][""]["step"] == list(range(1, STEPS + 1))


def test_torn_last_writes_change_nothing(folder, out):
    before = reported(out, folder.path)
    last = list(segments.numbered(folder.buffer).values())[-1]
    for path in (folder.metrics, folder.events, folder.activity, folder.buffer / "journal.jsonl", last):
        with path.open("ab") as file:
            file.write(b'{"time": 18')
    assert reported(out, folder.path) == before


@pytest.mark.parametrize("lost", ["tokenizer", "segment"])
def test_without_its_episodes_a_run_still_has_its_charts_and_says_why(folder, out, lost):
    if lost == "tokenizer":
        shutil.rmtree(folder.weights(0))
    else:
        path = segments.numbered(folder.buffer)[1]
        path.write_bytes(b"\xff" * 100 + path.read_bytes()[100:])
    [run] = reported(out, folder.path)
    assert {"tokenizer": "tokenizer.json", "segment": "is damaged"}[lost] in run["problem"]
    assert len(run["training"][""]["reward"]) == STEPS


@pytest.mark.parametrize(
    "decoder",
    [
        decoders.Metaspace(),
        decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        ),
    ],
)
def test_pieces_join_to_the_whole_text_in_sentencepiece_vocabularies_too(decoder):
    tokenizer = Tokenizer(models.WordLevel({"▁a": 0, "<0xC3>": 1, "<0xA9>": 2, "</s>": 3}, unk_token="▁a"))
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.decoder = decoder
    texts, ids = Texts(tokenizer), [0, 1, 2, 3, 0, 0, 3, 0, 0, 3, 3, 1]
    places = texts.add(tokens(ids))
    assert "".join(texts.pieces[at] for at in places) == tokenizer.decode(ids, skip_special_tokens=False)
    assert places == [0, 1, 1, 2, 3]


def test_long_metrics_are_averaged_but_keep_their_worst_staleness_and_their_gaps():
    steps = range(1, 3 * series.POINTS + 1)
    metrics = [
        {"step": step, "step_seconds": 2, "tokens": {}, "kl": step, "max_staleness": step % 3}
        for step in steps
    ]
    metrics[4]["kl"], metrics[-1]["newer"] = math.nan, 7
    columns = series.series(metrics, {})["training"][""]
    assert columns["step"] == list(steps[2::3])
    assert columns["seconds"][:2] == [6, 12]
    assert columns["kl"][:3] == [2, None, 8]
    assert set(columns["max_staleness"]) == {2}
    assert columns["newer"][-2:] == [None, 7]


def test_a_long_timeline_is_thinned_and_shows_where_the_run_was_stopped(tmp_path):
    seconds = [*range(2, 10_001, 2), *range(20_002, 30_001, 2)]
    durable.write_lines(
        path := tmp_path / "activity", [window(s, 1, 0.25 + (s > 15_000) / 2) for s in seconds]
    )
    found, third = timeline.activity(path), timeline.COLUMNS // 3
    assert (found["start"], round(found["seconds"] * timeline.COLUMNS, -2)) == (START, 30_000)
    assert found["stages"][third // 2 :: third] == ["rl", None, "rl"]
    learning = dict(found["roles"][0]["doing"])["learning"]
    assert learning[: third - 1] == [0.25] * (third - 1)
    assert learning[third // 2 :: third] == [0.25, 0, 0.75]


def test_checkpoints_do_not_push_a_fault_off_the_page(tmp_path):
    lost = {"time": 0, "event": "lost", "role": "buffer 0", "cause": f"first{'x' * 10**5}last"}
    saved = [{"time": at, "event": "committed", "role": "checkpoint"} for at in range(1, timeline.EVENTS + 4)]
    durable.write_lines(path := tmp_path / "events", [lost, *saved])
    found = timeline.events(path)
    cause = found["latest"][0]["cause"]
    assert (cause[:5], cause[-4:], len(cause) < 5000, found["earlier"]) == ("first", "last", True, 3)


def test_runs_are_named_by_what_tells_them_apart(folder, original, tmp_path, out):
    twin = shutil.copytree(folder.path, tmp_path / "other" / "run")
    assert [run["name"] for run in reported(out, twin, original.path, twin)] == ["run", "original"]
    assert [run["name"] for run in reported(out, twin, folder.path)] == ["other/run", f"{tmp_path.name}/run"]


def test_mistakes_are_named_and_nothing_is_replaced(folder, out):
    metrics = folder.metrics.read_bytes()
    for run_dirs, target, message in (
        ([folder.path, folder.buffer], out, "buffer is not a run folder"),
        ([folder.path], folder.metrics, "must end in .html"),
        ([folder.path], folder.metrics / "report.html", "cannot write"),
        ([Path(str(number)) for number in range(33)], out, "at most 32 runs"),
    ):
        with pytest.raises(UsageError, match=message):
            report.write(run_dirs, target)
    assert (folder.metrics.read_bytes(), out.exists()) == (metrics, False)


def test_the_command_needs_no_torch_and_keeps_a_comparison_apart_from_the_runs_report(folder, original):
    program = """
import sys
from elision.services.cli.main import main
for runs in (sys.argv[1:2], sys.argv[1:]):
    assert main(["report", *runs, "--json"]) == 0
assert not {"torch", "transformers", "ray"} & sys.modules.keys()
"""
    printed = subprocess.check_output([sys.executable, "-c", program, folder.path, original.path])
    files = [Path(json.loads(line)["out"]) for line in printed.splitlines()]
    assert files == [folder.path / "report.html", folder.path / "comparison.html"]
    assert all(file.is_file() for file in files)
