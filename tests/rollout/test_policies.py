import re

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from elision.rollout import context, tree
from elision.rollout.chat import Chat, Template
from elision.rollout.errors import UsageError
from elision.rollout.ledger import PRICES, count
from elision.rollout.measures import summarize
from elision.trainer.rows import rows_of
from tests.episodes import ANSWER, Script, act


def pages(script):
    return [
        sorted(set(map(int, re.findall(r"page (\d+)", script.seen(n))))) for n in range(len(script.contexts))
    ]


async def played(chat, policy, replies, **options):
    script = Script(chat, replies)
    episode = await script.play(policy, options)
    rows = list(rows_of(episode.turns, [0.0] * len(episode.turns)))
    assert sorted(row.ids[: at + 1].tolist() for row in rows for at in row.sampled) == sorted(
        script.contexts[index] + turn.sampled_ids[: at + 1].tolist()
        for index, turn in enumerate(episode.turns)
        for at in range(len(turn.sampled_ids))
    ), "every sampled token is trained once, in its own context"
    assert episode.success
    return script, episode


async def test_observation_mask_keeps_a_window_even_after_a_turn_that_does_not_parse(chat):
    script, _ = await played(chat, "observation_mask", [act(), act(), act(), "hello", ANSWER], window=2)
    assert pages(script) == [[], [1], [1, 2], [2, 3], [3]]


async def test_deepminer_slides_a_block_at_a_time(chat):
    script, episode = await played(chat, "deepminer", [*[act()] * 6, ANSWER], window=3, slide=2)
    assert pages(script)[3:] == [[1, 2, 3], [3, 4], [3, 4, 5], [5, 6]]
    assert len(tree.branches(episode.turns)) == 3


@pytest.mark.parametrize(("kept", "seen"), [(0, []), (1, ["idea 2"]), (2, ["idea 1", "idea 2"])])
async def test_thinking_retention_keeps_the_newest_thoughts_and_every_action(chat, kept, seen):
    replies = [*(act(thought=f"idea {n}") for n in range(3)), ANSWER]
    script, _ = await played(chat, "thinking_retention", replies, thoughts=kept)
    assert re.findall(r"idea \d", script.seen(3)) == seen
    assert script.seen(3).count("</think><tool_call>look</tool_call>") == 3
    assert pages(script)[3] == [1, 2, 3]


def test_a_thought_is_cut_where_one_token_holds_its_end_and_the_actions_start():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    backend.train_from_iterator(
        [act()], trainers.BpeTrainer(special_tokens=["<end>"], initial_alphabet=alphabet)
    )
    template = "{% for m in messages %}{{ m.content }}<end>{% endfor %}"
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>", chat_template=template)
    chat = Chat(Template.of(tokenizer))
    assert len(chat.encode("><")) == 1
    assert chat.without_thought(chat.assistant(chat.reply(act()))).text == act(thought="")
    assert chat.decode(chat.no_thought) == "<think></think><"


async def test_mem_agent_sees_only_its_memory_and_the_newest_observation(chat):
    spelt_end = [*chat.encode("second <|user|>").tolist(), *chat.stop_ids]
    replies = [act(), "first note", act(), spelt_end, ANSWER]
    script, episode = await played(chat, "mem_agent", replies, memory_tokens=30)
    assert pages(script) == [[], [], [1], [1], [2]]
    assert ["first note" in script.seen(n) for n in range(5)] == [False, False, True, True, False]
    assert script.seen(4).count("<|user|>") == 1
    assert "open the door" in script.seen(4)
    assert "second" in script.seen(4)
    assert script.budgets == [200, 30, 200, 30, 200]
    assert [turn.is_note for turn in episode.turns] == [False, True, False, True, False]
    summary = summarize([episode], PRICES["default"])
    assert (summary["turns"], summary["notes"], summary["unparsed_turns"]) == (3, 2, 0)
    assert count(episode.turns).input == sum(map(len, script.contexts))
    assert count(episode.turns).generated == sum(len(turn.sampled_ids) for turn in episode.turns)


async def test_resum_goes_on_where_keep_runs_out_of_context(chat):
    class Summarising(Script):
        async def sample(self, prompt, max_tokens):
            self.replies = ["so far" if prompt.note else act() if prompt.turns < 19 else ANSWER]
            return await super().sample(prompt, max_tokens)

    kept, summarised = [
        await Summarising(chat, []).play(name, context_tokens=900) for name in ("keep", "resum")
    ]
    assert (kept.status, summarised.status) == ("truncated", "done")
    assert len(summarised.acting_turns) == 20  # notes use up no turns
    assert 0 < len(summarised.turns) - 20 < 6
    gone = [number for turn in summarised.turns for number in turn.omitted]
    assert gone == list(range(1, len(gone) + 1))


async def test_an_ablation_takes_that_omission_away(chat):
    replies = [act(), act("<omit_tool_response_1>"), act(thought=""), ANSWER]
    script, episode = await played(chat, "omit", replies, observations=False)
    assert pages(script)[3] == [1, 2, 3]
    assert "omit_tool_response_N" not in script.seen(0)
    script, episode = await played(chat, "omit", replies, thoughts=False)
    assert pages(script)[3] == [2]
    assert [(turn.parsed, turn.empty_thought) for turn in episode.turns][2] == (False, False)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("observation_mask", {"windw": 2}, "did you mean 'window'"),
        ("observation_mask", {"window": 0}, "at least 1"),
        ("observation_mask", {"window": True}, "whole number"),
        ("omit", {"thoughts": "no"}, "true or false"),
        ("deepminer", {"window": 2}, "slide must be at most"),
        ("keep", {"window": 2}, "unknown option"),
    ],
)
def test_a_wrong_option_is_refused(name, options, message):
    with pytest.raises(UsageError, match=message):
        context.create(name, options)


async def test_diet_shortens_old_observations_and_counts_each_once(chat):
    replies = [*[act()] * 4, ANSWER]
    script, episode = await played(chat, "diet", replies, reducer="delete", threshold=0)
    assert pages(script) == [[], [1], [1, 2], [2, 3], [3, 4]]
    assert script.seen(4).count("[... omitted]") == 2
    assert [turn.omitted for turn in episode.turns] == [(), (), (1,), (2,), ()]
