"""What the gateway has saved, on one request and on all."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from elision.rollout.ledger import Prices
from elision.services.config.schema import Gateway
from elision.services.diet.store import Store

_TOTALS = (
    "requests",
    "reduced_requests",
    "failed_reductions",
    "input_tokens",
    "sent_tokens",
    "recached_tokens",
    "saved_cost",
    "reflections",
    "failed_reflections",
    "reflector_cost",
)


class Saving(NamedTuple):
    input_tokens: float = 0
    sent_tokens: float = 0
    recached_tokens: float = 0

    def headers(self) -> dict[str, str]:
        return {f"x-elision-{name.replace('_', '-')}": str(round(n)) for name, n in self._asdict().items()}

    def counts(self, prices: Prices) -> dict[str, float]:
        removed = self.input_tokens - self.sent_tokens
        saved = removed * prices.cached - self.recached_tokens * (prices.uncached - prices.cached)
        return {"requests": 1, "reduced_requests": removed > 0, **self._asdict(), "saved_cost": saved}


class Shared(Store):
    """What the replicas have in common: the store, the totals, and the roles behind the gateway."""

    def __init__(self, options: Gateway) -> None:
        super().__init__(options.store_mb * 1e6, options.store_seconds)
        self._totals = Counter[str]()
        self._listing: Any = None

    async def announce(self, listing: Any) -> None:
        self._listing = listing

    async def listing(self) -> Any:
        return self._listing

    async def count(self, counts: Mapping[str, int]) -> None:
        self._totals.update(counts)

    async def totals(self) -> dict[str, float]:
        totals: dict[str, float] = {name: round(self._totals[name]) for name in _TOTALS}
        return totals | {
            "input": totals["sent_tokens"] / totals["input_tokens"] if totals["input_tokens"] else 1.0
        }
