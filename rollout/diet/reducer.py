"""When a history is edited: a step at a time as in the paper, or in blocks that pay for the cache they break.

A reduction is a fold over the steps, so it depends on nothing but the history, the settings and the
rewrites that are handed in. Whoever sends the same history again gets the same result.
"""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from elision.rollout.diet import rules
from elision.rollout.diet.steps import CHARACTERS_PER_TOKEN, NOTE, Step, size
from elision.rollout.ledger import PRICES, Prices

_SHORT_RUN, _CALLS_AHEAD = 12, (1, 20)
"""Many runs end within a few steps. Each one past those makes three more calls likely, within bounds."""
LONG_RUN = sum(_CALLS_AHEAD)
_USUAL_SAVING = 0.6
_PATIENCE = 4
"""A block waits until it should save this many times the cost of caching the newest steps again."""
_FIRST_REVIEW, _REVIEW_GROWTH = 20, 1.3
_RANDOM_KEEPS = 0.25
_WORD = re.compile(r"\s*\S{1,8}")


def _random(step: Step) -> Step:
    def thinned(text: str) -> str:
        chance = random.Random(text.encode(errors="surrogatepass"))
        return f"{''.join(w for w in _WORD.findall(text) if chance.random() < _RANDOM_KEEPS)} {NOTE}"

    return step.rewritten(thinned(piece.text) for piece in step.pieces)


_WITHOUT_MODEL: dict[str, Callable[[Step], Step]] = {
    "original": lambda step: step,
    "random": _random,
    "delete": lambda step: step.rewritten(NOTE for _ in step.pieces),
}
WITHOUT_MODEL = ("rules", *_WITHOUT_MODEL)
REDUCERS = (*WITHOUT_MODEL, "paper", "llmlingua2")


@dataclass(frozen=True)
class Reduction:
    """What one call is sent."""

    steps: tuple[Step, ...] = ()
    settled: tuple[int, int] = (1, 1)
    """How many steps were past editing before the last edit, and how many are now."""
    recached: float = 0.0
    """Tokens that the call before had cached, and that this call's edit makes the provider read anew."""
    floor: int = 1
    """Nothing before this step may change."""
    held: rules.Held = field(default_factory=rules.Held)
    refused: float = 0.0
    """The size of the last block that did not pay. It must grow by half before the rules try again."""
    review: float = _FIRST_REVIEW
    """At this many steps, the settled ones are looked at again."""

    @property
    def memory(self) -> float:
        """About how many bytes it holds."""
        held = sum(map(len, (*self.held.names, *self.held.lines, *self.held.seen)))
        return size(self.steps) * CHARACTERS_PER_TOKEN + 800 * len(self.steps) + 120 * held


@dataclass(frozen=True)
class Reducer:
    name: str = "rules"
    delay: int = 2
    """The paper's a: this many of the newest steps are never touched."""
    threshold: int = 500
    """The paper's θ."""
    prices: Prices = PRICES["default"]

    def reduce(
        self, steps: Sequence[Step], rewrites: Mapping[int, Step] = {}, since: Reduction = Reduction()
    ) -> Reduction:
        """`since` is the reduction of some beginning of `steps`. `rewrites` are a model's, by step."""
        state = since
        for at in range(len(since.steps), len(steps)):
            floor = at if steps[at].signed else state.floor
            state = replace(state, steps=(*state.steps, steps[at]), floor=floor, recached=0.0)
            if at - self.delay >= floor:
                state = (self._when_it_pays if self.name == "rules" else self._at_once)(state, rewrites)
        return state

    def accepts(self, step: Step, rewrite: Step) -> bool:
        return step.tokens - rewrite.tokens > self.threshold

    def worth_of_a_token(self, calls: int) -> float:
        """What it is expected to save to remove a token from a history that has been sent this often."""
        least, most = _CALLS_AHEAD
        return self.prices.cached * min(max(3 * (calls - _SHORT_RUN), least), most)

    def _at_once(self, state: Reduction, rewrites: Mapping[int, Step]) -> Reduction:
        at = len(state.steps) - 1 - self.delay
        step = state.steps[at]
        if step.tokens <= self.threshold:
            return state
        rewrite = _WITHOUT_MODEL[self.name](step) if self.name in _WITHOUT_MODEL else rewrites.get(at, step)
        return _edited(state, at, [rewrite]) if self.accepts(step, rewrite) else state

    def _when_it_pays(self, state: Reduction, rewrites: Mapping[int, Step]) -> Reduction:
        steps, settled = state.steps, state.settled[1]
        start, end = max(settled, state.floor), len(steps) - self.delay
        worth, surcharge = self.worth_of_a_token(len(steps)), self.prices.uncached - self.prices.cached
        newest = size(steps[end:-1])  # the last step is new to the cache in any case
        waiting = size(steps[start:end])
        if waiting * _USUAL_SAVING * worth <= _PATIENCE * surcharge * newest or waiting < 1.5 * state.refused:
            return state
        drafts = [*steps[:start], *(rewrites.get(at, steps[at]) for at in range(start, end)), *steps[end:]]
        starts = {
            start: state.held if settled == start > 1 else rules.held_by(steps[:start], state.held.seen)
        }
        if len(steps) >= state.review and start > state.floor:
            starts[state.floor] = rules.held_by(steps[: state.floor], state.held.seen)
            state = replace(state, review=len(steps) * _REVIEW_GROWTH)
        best, most = replace(state, refused=waiting), 0.0
        for first, held in starts.items():
            block, held = rules.cut(drafts, first, end, held)
            edited = _edited(replace(state, held=held, refused=0.0), first, block)
            gain = (size(steps[first:end]) - size(block)) * worth - edited.recached * surcharge
            if gain > most:
                best, most = edited, gain
        return best


def _edited(state: Reduction, start: int, block: list[Step]) -> Reduction:
    end = start + len(block)
    steps = (*state.steps[:start], *block, *state.steps[end:])
    changed = next((at for at in range(start, end) if steps[at] is not state.steps[at]), len(steps))
    return replace(state, steps=steps, settled=(start, end), recached=size(steps[changed:-1]))
