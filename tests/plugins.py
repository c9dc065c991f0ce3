"""Context policies and omission rewards as a user would write them, rightly or not."""

from dataclasses import dataclass

from elision.api import ContextPolicy, OmissionReward, Omit


@dataclass(frozen=True)
class Tunable(ContextPolicy):
    share: float
    start: int = 0
    words: list[str] | None = None

    def __post_init__(self):
        if self.share > 1:
            raise ValueError("share must be at most 1")


class Undecorated(ContextPolicy):
    window: int = 3


class Choosy(Omit):
    pass


class Unfinished(OmissionReward):
    pass


class Demanding(OmissionReward):
    def __init__(self, key):
        pass

    def score(self, group):
        return []


class Told(OmissionReward):
    """Gives what the task's id says."""

    def score(self, group):
        return [float(word) for word in group[0].task_id.split()]
