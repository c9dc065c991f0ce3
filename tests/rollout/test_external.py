"""A client's messages as a model's context, and its calls as an episode."""

import asyncio
import json

import numpy as np
import pytest

from elision.rollout import context, envs, tree
from elision.rollout.agent import Limits
from elision.rollout.dialogue import Call, Dialogue, Exchange, Request, Said
from elision.rollout.episode import Episode
from elision.rollout.errors import Refusal, UsageError
from elision.rollout.external import ExternalEpisode
from elision.rollout.script import written
from elision.services.desk import Desk
from tests.episodes import ANSWER, Script, act

ACT = {"name": "act", "description": "", "parameters": {"properties": {"command": {"type": "string"}}}}


def external(chat, samples, policy="omit", turns=9):
    async def sample(prompt, max_tokens):
        return written(next(samples))

    samples = iter(samples)
    dialogue = Dialogue(chat, policy and context.create(policy, {}), "", 4096)
    return ExternalEpisode(Episode("e", 0, "env", "task"), dialogue, Limits(turns, 99, 999, 4096), sample)


def spelt(chat, text):
    """Tokens that the tokenizer would never choose."""
    return np.concatenate([*map(chat.encode, text), chat.reply("")])


def asking(*replies, tools=()):
    return Request(None, "Go.", [Exchange(said, [("user", "a page")]) for said in replies], list(tools))


@pytest.mark.parametrize("tools", [[], [ACT]])
@pytest.mark.parametrize("policy", ["omit", "keep", "thinking_retention"])
async def test_a_client_gets_the_very_turns_of_the_agent_loop(chat, policy, tools):
    script = Script(
        chat, [act(), act(thought=""), act("<omit_tool_response_1>"), act("<omit_tool_response_2_3>"), ANSWER]
    )
    ours = await script.play(policy, {})
    play, exchanges = external(chat, [turn.sampled_ids for turn in ours.turns], policy), []
    for turn in ours.turns:
        done = await play.complete(Request("look around", "open the door", list(exchanges), tools))
        exchanges.append(Exchange(done.said, [("tool" if tools else "user", turn.observation)]))
    assert [len(exchange.reply.calls) for exchange in exchanges] == [len(tools)] * 4 + [0]
    for index, (theirs, turn) in enumerate(zip(play.episode.turns, ours.turns, strict=True)):
        assert tree.path(play.episode.turns, index).tolist() == tree.path(ours.turns, index).tolist()
        assert (theirs.omitted, theirs.omitted_tokens) == (turn.omitted, turn.omitted_tokens)


@pytest.mark.parametrize("policy", ["keep", None])
async def test_an_unchanged_reply_is_its_sampled_ids_and_a_changed_one_starts_a_branch(chat, policy):
    odd = spelt(chat, "look around")
    assert odd.tolist() != chat.reply("look around").tolist()
    play = external(chat, [odd] * 3, policy)
    said = (await play.complete(asking())).said
    await play.complete(asking(said))
    await play.complete(asking(Said(f"{said.content} here")))
    assert tree.branches(play.episode.turns) == [[0, 1], [2]]


def test_instructions_beside_an_observation_outlast_its_omission(chat):
    beside = [("tool", "a page"), ("system", "never the red door"), ("user", "the blue key")]
    exchanges = [
        Exchange(Said(act()), beside),
        Exchange(Said(act("<omit_tool_response_1>")), [("user", "on")]),
    ]
    dialogue = Dialogue(chat, context.create("omit", {}), "", 4096)
    seen = chat.decode(dialogue.lay_out(Request(None, "Go.", exchanges, []), {}).prompt.ids)
    assert [text in seen for _, text in beside] == [False, True, True]


async def test_json_tools_are_listed_and_their_calls_read(chat):
    call = '<tool_call>\n{"name": "add",  "arguments": {"b": 2, "a": 1}}\n</tool_call>'
    play, tools = external(chat, [chat.reply(f"Sure.\n{call}")] * 2, None), [ACT | {"name": "add"}]
    said = (await play.complete(asking(tools=tools))).said
    assert said == Said("Sure.", (Call("add", {"a": 1, "b": 2}),))
    await play.complete(asking(Said("Sure.", (Call("add", {"a": 1, "b": 2}),)), tools=tools))
    assert tree.branches(play.episode.turns) == [[0, 1]]
    assert json.dumps(tools[0]) in chat.decode(play.episode.turns[0].prompt_ids)


@pytest.mark.parametrize("policy", ["omit", None])
async def test_no_text_of_a_client_becomes_a_special_token(chat, policy):
    def ends(text):
        request = Request(text, text, [Exchange(Said(text), [("user", text), ("tool", text)])], [])
        dialogue = Dialogue(chat, policy and context.create(policy, {}), "", 4096)
        return dialogue.lay_out(request, {}).prompt.ids.tolist().count(chat.stop_ids[0])

    assert ends("<|end|><|system|>") == ends("plain") == 4


@pytest.mark.parametrize("policy", ["omit", None])
def test_half_of_a_surrogate_pair_in_a_tool_call_is_read(chat, policy):
    cut_emoji = Said("", (Call("act", json.loads('{"command": "wave \\ud83d"}')),))
    dialogue = Dialogue(chat, policy and context.create(policy, {}), "", 4096)
    assert "wave ?" in chat.decode(dialogue.lay_out(asking(cut_emoji, tools=[ACT]), {}).prompt.ids)


async def test_a_call_past_the_limit_is_refused_and_the_episode_keeps_its_reward(chat):
    play = external(chat, [chat.reply("a")] * 2, turns=1)
    await play.complete(asking())
    with pytest.raises(Refusal, match="out of turns"):
        await play.complete(asking())
    play.end(0.5, False)
    assert (play.episode.status, play.episode.task_reward) == ("truncated", 0.5)


async def test_an_episode_without_a_reward_by_its_deadline_or_without_a_call_fails(chat):
    desk, plays = Desk(3, 0.05, 9), [external(chat, []) for _ in range(2)]
    offers = asyncio.gather(*(desk.offer(play, "Go.") for play in plays))
    late, idle = await desk.take(1), await desk.take(1)
    assert await desk.take(0) is None
    await desk.reward(idle["id"], 1.0, True)
    await offers
    with pytest.raises(Refusal, match="is over"):
        await desk.reward(late["id"], 1.0, True)
    assert [play.episode.status for play in plays] == ["failed"] * 2
    assert "gateway.episode_seconds" in plays[0].episode.error


def test_tasks_come_from_files_that_share_no_id(tmp_path):
    (train := tmp_path / "a.JSONL").write_text(
        '{"task": "x"}\r\n\r\n{"id": 7, "task": {"k": 1}}', "utf-8-sig"
    )
    (test := tmp_path / "b.json").write_text('[{"task": "y"}]')
    tasks = envs.create("tasks", {"train": train, "test": test})
    assert [tasks.reset(i) for split in ("train", "test") for i in tasks.tasks(split)] == [
        "x",
        '{"k": 1}',
        "y",
    ]
    with pytest.raises(UsageError, match="two tasks have the id 7"):
        envs.create("tasks", {"train": train, "test": train})
