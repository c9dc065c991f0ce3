"""The reducer with what it needs at run time: a model's rewrites, and a memory of recent reductions."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import sha256

from cachetools import LRUCache

from elision.rollout.diet import rules
from elision.rollout.diet.reducer import LONG_RUN, Reducer, Reduction
from elision.rollout.diet.steps import Step, size
from elision.services.config.checks import prices
from elision.services.config.schema import Diet
from elision.services.diet.reflector import RemoteReflector, Rewriter
from elision.services.diet.store import NOTHING, Store

_MEMORY_BYTES = 300e6
_IN_A_THREAD = 20_000
"""Folding more tokens than this would hold up other requests' streams."""
_REFLECTOR_KEEPS = 0.25
_GRACE_SECONDS = 0.5


def rewriter_for(options: Diet, key: str) -> Rewriter | None:
    if options.reducer == "llmlingua2":
        from elision.services.diet.llmlingua import LLMLingua2  # imports torch

        return LLMLingua2(options.llmlingua_model, options.reflector.timeout_seconds)
    return RemoteReflector(options.reflector, key) if options.reflector.url else None


class Dieter:
    """The memory only saves time: without it every result is the same."""

    def __init__(self, options: Diet, store: Store, rewriter: Rewriter | None) -> None:
        self.reducer = Reducer(options.reducer, options.delay, options.threshold, prices(options.prices))
        self.asks_a_model = rewriter is not None
        self.failures = Counter[str]()
        """Why reflections changed nothing."""
        self._counts = defaultdict[str, float](float)
        self._options, self._store, self._rewriter = options, store, rewriter
        self._memory = LRUCache[bytes, Reduction](_MEMORY_BYTES, lambda known: known.memory)
        self._tasks: set[asyncio.Task[None]] = set()

    async def reduce(self, steps: Sequence[Step], digests: Sequence[bytes]) -> Reduction:
        outcomes = await self._reflect(steps, digests) if self._rewriter else {}
        if outcomes:  # an outcome that expired may come out otherwise, so they are part of a history's name
            chain, names = sha256(), []
            for at, digest in enumerate(digests):
                chain.update(digest + outcomes.get(at - self.reducer.delay, NOTHING))
                names.append(chain.digest())
            digests = names
        known = next((digest for digest in reversed(digests) if digest in self._memory), None)
        since = self._memory.pop(known) if known else Reduction()
        first = since.settled[1] if self.reducer.name == "rules" else len(since.steps) - self.reducer.delay
        rewrites = {at: _rewritten(steps[at], outcome) for at, outcome in outcomes.items() if at >= first}
        if size(steps[len(since.steps) :]) > _IN_A_THREAD:
            reduction = await asyncio.to_thread(self.reducer.reduce, steps, rewrites, since)
        else:
            reduction = self.reducer.reduce(steps, rewrites, since)
        if reduction.memory < _MEMORY_BYTES:
            self._memory[digests[-1]] = reduction
        return reduction

    def take_counts(self) -> defaultdict[str, float]:
        """The reflections since the last call, those that failed, and their cost."""
        counts, self._counts = self._counts, defaultdict(float)
        return counts

    async def close(self) -> None:
        await asyncio.gather(*self._tasks)
        if self._rewriter:
            await self._rewriter.close()

    async def _reflect(self, steps: Sequence[Step], digests: Sequence[bytes]) -> dict[int, bytes]:
        """Each step's outcome is kept under the history up to the last step that its reflector sees."""
        delay, beside = self.reducer.delay, self._options.reflector.beside
        ahead = delay - beside
        keys = {
            digests[at + ahead]: at
            for at in range(1, len(steps) - ahead)
            if steps[at].tokens > self.reducer.threshold
            and not any(step.signed for step in steps[at + 1 : at + ahead + 1])
        }
        due = [key for key, at in keys.items() if at + delay < len(steps)]
        outcomes: dict[int, bytes] = {}

        async def start(wanted: list[bytes]) -> list[bytes]:
            known, mine = await self._store.claim(
                wanted, self._options.reflector.timeout_seconds + _GRACE_SECONDS
            )
            outcomes.update({keys[key]: outcome for key, outcome in known.items()})
            for key in mine:
                target = keys[key]
                numbers = range(max(target - self._options.context, 1), target + ahead + 1)
                window = {
                    at: _rewritten(steps[at], outcomes.get(at) if at < target else None) for at in numbers
                }
                task = asyncio.create_task(self._settle(key, window, target))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
            return [key for key in wanted if key not in known]

        if due and (awaited := await start(due)):
            outcomes |= {keys[key]: outcome for key, outcome in (await self._store.wait(awaited)).items()}
        if len(keys) > len(due):
            await start(list(keys)[len(due) :])
        return {at: outcome for at, outcome in outcomes.items() if outcome and at + delay < len(steps)}

    async def _settle(self, key: bytes, window: dict[int, Step], target: int) -> None:
        assert self._rewriter
        step, outcome = window[target], NOTHING
        if self.reducer.name == "rules":  # the reflector has to beat what they do for nothing
            [step], _ = rules.cut([step], 0, 1, rules.Held())
        if self.reducer.name != "rules" or self._pays(step, window):
            attempt = await self._rewriter.rewrite(window, target)
            self._counts["reflections"] += 1
            self._counts["failed_reflections"] += bool(attempt.failure)
            self._counts["reflector_cost"] += attempt.cost
            self.failures.update([attempt.failure] if attempt.failure else [])
            if self.reducer.accepts(window[target], attempt.step) and attempt.step.tokens < step.tokens:
                outcome = json.dumps([piece.text for piece in attempt.step.pieces]).encode()
        await self._store.put(key, outcome)

    def _pays(self, step: Step, window: dict[int, Step]) -> bool:
        theirs = self._options.reflector
        cost = (
            size(window.values()) * theirs.input_price + step.tokens * _REFLECTOR_KEEPS * theirs.output_price
        )
        saving = step.tokens * (1 - _REFLECTOR_KEEPS) * self.reducer.worth_of_a_token(LONG_RUN)
        return step.tokens > self.reducer.threshold and saving > cost


def _rewritten(step: Step, outcome: bytes | None) -> Step:
    """What a model has shortened, the rules leave alone."""
    if not outcome:
        return step
    pairs = zip(step.pieces, step.rewritten(json.loads(outcome)).pieces, strict=True)
    return Step(tuple(new._replace(fixed=True) if new != old else old for old, new in pairs), step.signed)
