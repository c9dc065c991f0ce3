"""The adaptive analysis of simulated models: its marks, its model calls and its per-turn estimates."""

import random
from collections import Counter
from dataclasses import replace
from itertools import product
from math import prod
from statistics import fmean
from types import SimpleNamespace

import pytest

from elision.rollout import context
from elision.rollout.agent import Agent, Limits
from elision.rollout.envs import Environment, Move, Step, vault
from elision.rollout.envs.instance import Instance
from elision.rollout.ledger import PRICES
from elision.rollout.script import Script
from elision.services.analysis_cost import estimate_task_calls
from elision.services.config.schema import Analysis
from elision.trainer.analysis import analyze
from elision.trainer.analysis_report import estimate_accuracy_change
from elision.trainer.synthesis import synthesize
from elision.trainer.trials import Candidate, Trial, Trials, TrialSettings
from elision.trainer.turn_measures import measure_turn
from tests import reader, simulated_agent

SETTINGS = TrialSettings(8, 12, 0, "transcript", PRICES["flat"])
RELIABLE_MODEL = simulated_agent.create_noisy_model(0, 0)


async def create_trials(chat, model, task_index=0, environment=vault.Vault, **settings):
    agent = Agent(chat, context.create("omit", {}), "go", Limits(10, 200, 10**4, 10**4))
    forks, sampler = (
        simulated_agent.create_forks(environment),
        simulated_agent.create_sampler_factory(chat, model),
    )
    trials = Trials("env", agent, forks, sampler, replace(SETTINGS, **settings), str(task_index))
    await trials.follow(Script.of(Instance(environment()).demonstrate(str(task_index), 10)))
    return trials


def get_rejected(finding):
    return {mark.candidate for mark in finding.interventions if not mark.omittable}


def get_needed(script):
    observations = list(enumerate((step.observation for step in script.steps), 1))
    return {
        *(("observation", turn) for turn, text in observations if vault.is_needed_later(text)),
        *(("thought", turn + 1) for turn, text in observations if vault.needs_thought(text)),
    }


class Lookup(Environment):
    """The first action shows a code, `look` shows it again, and the fourth turn must answer with it."""

    def tasks(self, split):
        return ["0"]

    def reset(self, task_id):
        self.turn = 0
        return "Start."

    def step(self, action):
        self.turn += action != "look"
        if action == "look" or self.turn == 1:
            return Step("The code is 7. " + "Filler text. " * 6)
        return Step("Answer now. " * 6 if self.turn == 3 else "Filler text. " * 6)

    def answer(self, text):
        return Step("", float(text == "7"), True)

    def expert(self):
        return Move("I go on.", "7", True) if self.turn == 3 else Move("I go on.", "next")

    def copy(self):
        duplicate = Lookup()
        duplicate.turn = self.turn
        return duplicate


def create_lookup_model(act_without_code):
    def generate_reply(texts, thinks, rng):
        rng.seed(f"{rng.random()}{texts}{thinks}")
        transcript, action = "".join(texts), "<tool_call>next</tool_call>"
        if "Answer now" in transcript:
            action = "<answer>7</answer>" if "code is 7" in transcript else act_without_code(rng)
        return f"<think>{'I go on.' * thinks}</think>{action}"

    return generate_reply


async def test_the_vault_takes_a_fifth_of_the_exhaustive_calls_as_estimated(chat):
    calls, exhaustive_calls, estimated_calls = [], 0, 0

    def record_call(*arguments):
        calls.append(arguments)
        return RELIABLE_MODEL(*arguments)

    reported_calls = 0
    for index in range(8):
        finding = await analyze(await create_trials(chat, record_call, index), index, Analysis.turn_stride)
        assert get_rejected(finding) == get_needed(finding.script)
        turn_count = len(finding.script.replies)
        exhaustive_calls += SETTINGS.samples * (2 * sum(range(turn_count + 1)) + sum(range(turn_count - 1)))
        estimated_calls += estimate_task_calls(Analysis(teacher="expert"), turn_count)["analysis"]
        reported_calls += finding.model_calls
    assert reported_calls == len(calls) < exhaustive_calls / 5
    assert estimated_calls == pytest.approx(len(calls), rel=0.15)


async def test_a_trial_that_diverges_does_not_count_for_later_candidates(chat):
    finding = await analyze(await create_trials(chat, simulated_agent.create_noisy_model(0, 1)), 0, 100)
    assert get_rejected(finding) == get_needed(finding.script)
    assert not finding.joint_omissions


async def test_omissions_that_passed_together_are_not_tested_again(chat):
    finding = await analyze(await create_trials(chat, RELIABLE_MODEL))
    made = await synthesize(await create_trials(chat, RELIABLE_MODEL), finding)
    assert made["model_calls"] == 0
    assert made["thoughts"] + made["observations"] == len(finding.interventions) - 2


async def test_a_group_does_not_hide_an_observation_that_is_fetched_again(chat):
    model = create_lookup_model(lambda rng: "<tool_call>look</tool_call>")
    assert get_rejected(await analyze(await create_trials(chat, model, 0, Lookup))) == {("observation", 1)}


async def test_regrouping_seldom_accepts_an_observation_that_can_be_guessed(chat):
    model = create_lookup_model(lambda rng: f"<answer>{rng.choice('78')}</answer>")
    findings = [await analyze(await create_trials(chat, model, index, Lookup), 0, 100) for index in range(30)]
    assert sum(get_rejected(finding) == {("observation", 1)} for finding in findings) >= 29


async def test_an_omission_that_saves_no_tokens_takes_no_trial(chat):
    finding = await analyze(await create_trials(chat, reader.reply, tokens="generated"), 0, 100)
    observations = [mark for mark in finding.interventions if mark.kind == "observation"]
    assert {(mark.omittable, mark.without) for mark in observations} == {(False, None)}


async def test_per_turn_measures_are_unbiased():
    """Sums over all outcomes of 3 controls that succeed at 0.7 and a treatment that succeeds at 0.4."""
    expectations = Counter()
    for outcomes in product((False, True), repeat=4):

        async def run_trial(index, start, omissions=(), outcomes=outcomes):
            return Trial(outcomes[-1 if omissions else index], 10 - 2 * len(omissions), 1, start, start)

        trials = SimpleNamespace(run_trial=run_trial, settings=replace(SETTINGS, samples=3))
        rates = zip(outcomes, (0.7, 0.7, 0.7, 0.4), strict=True)
        probability = prod(rate if success else 1 - rate for success, rate in rates)
        for _, measure, value in await measure_turn(trials, 0, [Candidate("thought", 1)]):
            expectations[measure] += probability * value
    assert dict(expectations) == pytest.approx(
        {
            "pass_at_1": 0.7,
            "pass_at_k": 1 - 0.3**3,
            "thought_accuracy_change": -0.3,
            "thought_token_change": -2,
        }
    )


async def test_trials_share_calls_only_within_an_index(chat):
    trials = await create_trials(chat, reader.reply)
    first = await trials.run_trial(0, 0)
    await trials.run_trial(0, 0, [Candidate("thought", first.turn_count)])
    assert trials.model_calls == first.turn_count + 1
    await trials.run_trial(1, 0)
    assert trials.model_calls == 2 * first.turn_count + 1


@pytest.mark.parametrize("task_count", [3, 8, 50])
@pytest.mark.parametrize(("loss_rate", "gain_rate"), [(0.05, 0), (0.15, 0), (0.5, 0), (0.25, 0.25), (0.9, 0)])
def test_the_interval_of_an_accuracy_change_covers_the_truth(task_count, loss_rate, gain_rate):
    rng, weights = random.Random(0), (loss_rate, 1 - loss_rate - gain_rate, gain_rate)
    estimates = [estimate_accuracy_change(rng.choices((-1, 0, 1), weights, k=task_count)) for _ in range(300)]
    assert fmean(low <= gain_rate - loss_rate <= high for _, low, high in estimates) > 0.92
