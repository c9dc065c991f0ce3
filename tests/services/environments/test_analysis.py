"""The analysis and the synthesis, with forks made by a real host."""

import json
import random
import uuid
from contextlib import aclosing, asynccontextmanager

import pytest

from elision.rollout import context, grammar, tree
from elision.rollout.agent import Agent, Limits
from elision.rollout.envs import vault
from elision.rollout.ledger import PRICES
from elision.rollout.script import Retelling, Script
from elision.trainer import analysis_report, samples
from elision.trainer.analysis import Finding, analyze
from elision.trainer.forks import Forks, ReplayDiffers
from elision.trainer.synthesis import synthesize
from elision.trainer.trials import THOUGHT_ANYWAY, Trials, TrialSettings
from tests import reader, simulated_agent

VAULT = "elision.rollout.envs.vault:Vault"


@asynccontextmanager
async def trials_on(served, chat, policy="omit", model=reader.reply, count=8):
    sampler = simulated_agent.create_sampler_factory(chat, model)
    agent = Agent(chat, context.create(policy, {}), "go", Limits(10, 200, 10**4, 10**4))
    forks = Forks(lambda: served.client.session(uuid.uuid4().hex), served.host.description.copies)
    async with aclosing(forks):
        yield Trials(
            "env", agent, forks, sampler, TrialSettings(count, 12, 0, "transcript", PRICES["flat"]), "0"
        )


async def finding_on(served, chat, task="0", **options):
    async with trials_on(served, chat, **options) as trials:
        await trials.play(task)
        return await analyze(trials)


def get_pass_rates(finding):
    return {turn: value for turn, measure, value in finding.measures if measure == "pass_at_1"}


def marks(finding, kind):
    return {one.turn: one.omittable for one in finding.interventions if one.kind == kind}


@pytest.mark.parametrize(
    ("env", "policy"),
    [(VAULT, "omit"), ("tests.reader:Uncopyable", "keep"), ("tests.reader:DriftingCopies", "omit")],
)
async def test_the_marks_are_the_truth(hosted, chat, env, policy):
    finding = await finding_on(await hosted(env), chat, policy=policy)
    seen = [finding.script.task, *(step.observation for step in finding.script.steps[:-1])]
    assert marks(finding, "thought") == {n: not vault.needs_thought(text) for n, text in enumerate(seen, 1)}
    assert marks(finding, "observation") == {
        n: not vault.is_needed_later(text) for n, text in enumerate(seen[1:-1], 1)
    }
    assert get_pass_rates(finding) == dict.fromkeys(range(1, len(seen) + 1), 1)
    assert not finding.left_out
    assert Finding.from_json(json.loads(json.dumps(finding.to_json())), 8) == finding


async def test_a_replay_that_differs_is_left_out_and_not_scored(hosted, chat):
    served = await hosted("tests.reader:Drifting")
    finding = await finding_on(served, chat, count=2)
    assert get_pass_rates(finding) == {1: 1}
    assert list(finding.left_out) == ["a replay of task 0 gave something else at step 1"]
    async with trials_on(served, chat) as trials:
        with pytest.raises(ReplayDiffers):
            await trials.follow(finding.script)


async def test_a_copy_whose_process_died_is_replayed(hosted):
    served = await hosted(VAULT)
    async with served.client.session("a") as source, served.client.session("b") as copy:
        await source.reset("0")
        await source.step("next", False)
        (process := served.host._pool.current).stop()
        await process.ended
        await copy.copy(source)
        assert await copy.step("next", False) == await source.step("next", False)


async def test_nothing_is_marked_for_a_model_that_always_fails_or_always_thinks(hosted, chat):
    served = await hosted(VAULT)
    async with trials_on(
        served, chat, count=1, model=lambda *call: reader.reply(*call).replace("<answer>", "<answer>not ")
    ) as trials:
        await trials.follow(Script.of(await served.host.demonstrate("0", 10)))
        lost = await analyze(trials)
    assert lost.interventions
    assert not any(one.omittable for one in lost.interventions)
    stubborn = await finding_on(
        served, chat, count=1, model=lambda texts, _, rng: reader.reply(texts, True, rng)
    )
    assert not marks(stubborn, "thought")
    assert list(stubborn.left_out) == [THOUGHT_ANYWAY]


async def test_two_things_that_can_each_go_do_not_both_go(hosted, chat, tmp_path):
    served = await hosted("tests.reader:Twice")
    async with trials_on(served, chat, count=2) as trials:
        await trials.follow(script := Script.of(await served.host.demonstrate("0", 10)))
        finding = await analyze(trials)
    assert marks(finding, "observation") == {1: True, 2: True, 3: True}
    async with trials_on(served, chat, count=2) as trials:
        made = await synthesize(trials, finding)
    assert (made["thoughts"], made["observations"], made["refused"]) == (5, 2, 1)
    singles = [row for row in made["rows"] if row["kind"] == "single_turn"]
    assert [[m["weight"] for m in row["messages"]].count(1) for row in singles] == [1] * 8
    assert (
        "<omit_tool_response_2>"
        in singles[[row["sample_id"] for row in singles].index("env/0/observation-2")]["messages"][-1][
            "content"
        ]
    )

    file = tmp_path / "samples.jsonl"
    file.write_text("\n".join(json.dumps(row) for row in made["rows"] if row["kind"] == "multi_turn"))
    [read] = await samples.FileLessons(samples.read(file), chat, "", 10**4, random.Random(0)).batch(1)
    played = await Retelling(script.omitting(range(1, 6), [1, 3]), trials.agent).play("env")
    assert [tree.path(read.turns, n).tolist() for n in range(len(read.turns))] == [
        tree.path(played.turns, n).tolist() for n in range(5)
    ], "the file gives the very tokens that the agent loop does"


async def test_the_report_is_by_turn_with_intervals(hosted, chat):
    served = await hosted(VAULT)
    findings = [await finding_on(served, chat, task, count=2) for task in "012"]
    report = analysis_report.report(findings, 2)
    rows = {(row["turn"], row["measure"]): row for row in report["by_turn"]}
    assert sum(report["token_share"].values()) == pytest.approx(1)
    assert rows[1, "thought_tokens"]["mean"] == len(chat.encode("I look at the room and go on."))
    assert (rows[3, "pass_at_k"]["tasks"], rows[3, "pass_at_k"]["mean"]) == (3, 1)
    assert 0.4 < rows[3, "pass_at_k"]["low"] < 0.5
    assert rows[1, "thought_token_change"]["mean"] == -rows[1, "thought_tokens"]["mean"]
    assert report["model_calls"] == sum(finding.model_calls for finding in findings) > 0
    assert report["observations"]["tried"] - report["observations"]["omittable"] == 3


async def test_a_turn_that_is_cut_short_counts_as_thought_and_is_not_taught(hosted, chat):
    def rambling(texts, thinks, rng):
        return "<think>" + "look " * 9 if len(texts) == 4 else reader.reply(texts, thinks, rng)

    served = await hosted("tests.reader:Twice")
    finding = await finding_on(served, chat, count=1, model=rambling)
    assert finding.tokens[1]["thought"] > 3 * finding.tokens[1]["action"]
    assert 1 not in marks(finding, "observation")
    async with trials_on(served, chat, count=1, model=rambling) as trials:
        rows = (await synthesize(trials, finding))["rows"]
    taught = [message["content"] for row in rows for message in row["messages"] if message["weight"]]
    assert taught
    assert all(map(grammar.parse, taught))


async def test_omissions_that_cannot_be_tried_together_are_counted_as_such(hosted, chat):
    served = await hosted("tests.reader:DriftingCopies")
    finding = await finding_on(served, chat, count=1)
    async with trials_on(served, chat, count=1) as trials:
        made = await synthesize(trials, finding)
    assert (made["thoughts"] + made["observations"], made["refused"]) == (1, 0)
    assert made["unchecked"] == sum(one.omittable for one in finding.interventions) - 1


async def test_a_trial_removes_only_what_it_is_about(hosted, chat):
    def reckless(*call):
        return reader.reply(*call).replace("</think>", "</think><omit_tool_response_1_2_3>")

    served = await hosted("tests.reader:Twice")
    async with trials_on(served, chat, count=1, model=reckless) as trials:
        await trials.follow(Script.of(await served.host.demonstrate("0", 10)))
        assert marks(await analyze(trials), "observation") == {1: True, 2: True, 3: True}
