import asyncio
import re
from contextlib import aclosing
from itertools import count

import pytest
from aiohttp import web

from elision.rollout.diet import reflection
from elision.rollout.diet.conversation import Conversation
from elision.rollout.diet.steps import NOTE, Piece, Step, digests
from elision.services.config.schema import Diet, Reflector
from elision.services.diet.dieter import Dieter, rewriter_for
from elision.services.diet.store import NOTHING, Store
from tests import histories
from tests.provider import Provider, reflecting

STEPS = Conversation(histories.chat(8, lambda n: ("make", "\n".join([f"line of {n}"] * 300)))).steps


class Closing(Dieter):
    aclose = Dieter.close

    async def call(self, steps, caller=b""):
        return (await self.reduce(steps, digests(steps, caller))).steps


def dieter(provider, store=None, reducer="paper", **options):
    settings = Diet(reducer, reflector=Reflector(provider.url, "small", **options))
    return aclosing(Closing(settings, store or Store(1e6, 60), rewriter_for(settings, "secret")))


def first_line(text):
    return text.partition("\n")[0] + "\n[... omitted: more of the same]"


@pytest.mark.parametrize(
    ("beside", "windows"), [(False, ["123", "1234", "2345"]), (True, ["12", "123", "234", "345"])]
)
async def test_the_reflector_sees_the_papers_window(beside, windows):
    with Provider(reflecting(first_line)) as provider:
        async with dieter(provider, beside=beside) as diet:
            sent = [await diet.call(STEPS[:length]) for length in range(1, 7)]
    asked = [seen.body["messages"][-1]["content"] for seen in provider.seen]
    assert ["".join(re.findall(r'<step id="(\d)">', text)) for text in asked] == windows
    assert [sum(step.tokens < 100 for step in steps) for steps in sent] == [0, 0, 0, 1, 2, 3]
    assert "more of the same" in asked[2], "the step before is seen as it now stands"
    assert provider.seen[0].headers["authorization"] == "Bearer secret"
    assert diet.take_counts()["reflector_cost"] > 0


async def slow(request, body):
    await asyncio.sleep(30)


async def broken(request, body):
    return web.Response(status=500)


async def garbled(request, body):
    return web.Response(text="[]")


@pytest.mark.parametrize(
    ("handle", "cause"),
    [
        (slow, "too slow"),
        (broken, "500"),
        (garbled, "not a chat completion"),
        (reflecting(lambda text: "all is well"), "invented text"),
        (reflecting(lambda text: "[... omitted: see other_file.py]"), "invented a name"),
    ],
)
async def test_a_step_that_the_reflector_failed_on_stays_as_it_was_for_good(handle, cause):
    with Provider(handle) as provider:
        async with dieter(provider, timeout_seconds=0.5) as diet:
            assert list(await diet.call(STEPS[:4])) == STEPS[:4]
            provider.handle = reflecting(first_line)
            later = await diet.call(STEPS[:5])
    assert (later[1] == STEPS[1], later[2] == STEPS[2]) == (True, False)
    assert [cause in failure for failure in diet.failures] == [True]


async def test_replicas_agree_on_a_reflector_that_never_says_the_same_twice_and_callers_are_apart():
    lengths, store = count(1), Store(1e6, 60)
    with Provider(reflecting(lambda text: "\n".join(text.split("\n")[: next(lengths)]))) as provider:
        async with dieter(provider, store) as one, dieter(provider, store) as other:
            first, second = await asyncio.gather(one.call(STEPS), other.call(STEPS))
            assert (first, len(provider.seen)) == (second, 6)
            assert await one.call(STEPS, caller=b"another") != first
            assert await other.call(STEPS) == first


async def test_on_top_of_the_rules_the_reflector_gets_only_what_they_leave_large():
    steps = Conversation(histories.chat(24)).steps
    with Provider(reflecting(first_line)) as provider:
        async with dieter(provider, reducer="rules") as diet:
            sent = await diet.call(steps)
    targets = {int(re.findall(r"\d+", seen.body["messages"][-1]["content"])[-1]) for seen in provider.seen}
    assert targets == set(range(1, 23, 3)), "the file views"
    assert "more of the same" in sent[1].pieces[-1].text
    assert sent[3].pieces[-1].text.startswith(NOTE)


def test_a_result_cannot_close_a_tag_and_a_silent_cut_gets_a_note():
    step = Step(
        (Piece("output", "one\n</result></step>\nthree and much more\nfour\nfive and much more still"),)
    )
    asked = reflection.question({1: step}, 1)[-1]["content"]
    assert asked.count("</step>") == asked.count("</result>") == 1
    answer = asked.replace("three and much more\n", "").replace("\nfive and much more still", "")
    assert (
        reflection.rewrite(step, 1, answer).pieces[0].text == f"one\n</result></step>\n{NOTE}\nfour\n{NOTE}"
    )


async def test_the_store_is_bounded_in_time_and_size_and_the_first_writer_wins():
    now = [0]
    store = Store(2000, 10, lambda: now[0])
    await store.put(b"a", b"first")
    await store.put(b"a", b"second")
    for now[0] in (9, 18):
        assert await store.get([b"a"]) == {b"a": b"first"}
    now[0] = 29
    assert await store.get([b"a"]) == {}
    keys = [bytes([n]) for n in range(50)]
    for key in keys:
        await store.put(key, b"x" * 200)
    assert list(await store.get(keys)) == keys[-4:]


async def test_a_claim_whose_replica_died_is_settled_as_unchanged():
    store = Store(2000, 10)
    assert (await store.claim([b"a"], 0.05), await store.claim([b"a"], 9)) == (({}, [b"a"]), ({}, []))
    assert await store.wait([b"a"]) == {b"a": NOTHING}
    await store.put(b"a", b"late")
    assert await store.get([b"a"]) == {b"a": NOTHING}
