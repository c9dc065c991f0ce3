from dataclasses import dataclass

from elision.api import ContextPolicy, Edit, History, Reply


@dataclass(frozen=True)
class Ends(ContextPolicy):
    """Keeps the first observation and the newest few."""

    newest: int = 2

    def edit(self, history: History, reply: Reply | None) -> Edit:
        return history.omit(number for number in history.live if 1 < number <= history.turns - self.newest)
