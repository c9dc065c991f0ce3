"""The token ledger: five ways to count what an episode cost."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from elision.rollout.episode import Turn


@dataclass(frozen=True, slots=True)
class Prices:
    """The price of a token, relative to a plain input token."""

    cached: float
    uncached: float
    generated: float

    def bill(self, cached: float, uncached: float, generated: float) -> float:
        return cached * self.cached + uncached * self.uncached + generated * self.generated


PRICES = {"default": Prices(0.1, 1.25, 5.0), "flat": Prices(1.0, 1.0, 5.0)}


@dataclass(frozen=True, slots=True)
class Ledger:
    generated: int
    transcript: int
    """The final context with the last turn."""
    input: int
    """Every call's context, summed."""
    uncached: int
    """Input that no earlier call of the episode, with its output, has as a prefix."""
    billed: float


COUNTS = tuple(field.name for field in fields(Ledger))


def count(turns: Sequence[Turn], prices: Prices = PRICES["default"]) -> Ledger:
    generated = sum(len(turn.sampled_ids) for turn in turns)
    cached = sum(turn.shared for turn in turns)
    uncached = sum(len(turn.prompt_ids) for turn in turns)
    billed = prices.bill(cached, uncached, generated)
    return Ledger(generated, turns[-1].length if turns else 0, cached + uncached, uncached, billed)
