"""The omission rewards, and their mix with the task reward."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from elision.rollout import plugins
from elision.rollout.episode import Episode, Group
from elision.rollout.errors import RunError, UsageError
from elision.rollout.ledger import PRICES, Prices, count


@dataclass(frozen=True)
class OmissionReward(ABC):
    """What an episode is paid beside its task reward. `algorithm.mu` is its share."""

    prices: Prices = PRICES["default"]
    """`algorithm.prices`."""
    thought_lengths: tuple[float, ...] = ()
    """The mean written thought at each turn, measured before RL so that the policy cannot inflate it."""

    @abstractmethod
    def score(self, group: Group) -> Sequence[float]:
        """A number from 0 to 1 for each episode, in order. The buffer waits for it, so it must be quick."""


class Cost(OmissionReward):
    """The least bill over this episode's, among the successes with the group's best task reward."""

    def score(self, group: Group) -> list[float]:
        best = max(episode.task_reward for episode in group)
        bills = {
            episode: count(episode.turns, self.prices).billed
            for episode in group
            if episode.success and episode.task_reward == best > 0 and not episode.error
        }
        least = min(bills.values(), default=0.0)
        return [least / bills[episode] if bills.get(episode) else 0.0 for episode in group]


class Paper(OmissionReward):
    """Saved tokens over the transcript plus the saved tokens."""

    def score(self, group: Group) -> list[float]:
        paid_thoughts = min((len(episode.acting_turns) for episode in group if episode.success), default=0)
        lengths = self.thought_lengths or (0.0,)

        def ratio(episode: Episode) -> float:
            empty = [index for index, turn in enumerate(episode.acting_turns) if turn.empty_thought]
            saved = sum(lengths[min(index, len(lengths) - 1)] for index in empty[:paid_thoughts])
            saved += sum(turn.omitted_tokens for turn in episode.turns[:-1])
            return saved / (saved + count(episode.turns).transcript) if saved else 0.0

        return [ratio(episode) if episode.task_reward > 0 and not episode.error else 0.0 for episode in group]


OMISSION_REWARDS: dict[str, type[OmissionReward]] = {"cost": Cost, "paper": Paper}


class Rewards:
    def __init__(
        self,
        omission_reward: str = "cost",
        mu: float = 0.2,
        prices: Prices = PRICES["default"],
        thought_lengths: tuple[float, ...] = (),
    ) -> None:
        self._title, self._mu = f"the omission reward '{omission_reward}'", mu
        found = plugins.find("omission reward", omission_reward, OMISSION_REWARDS, OmissionReward)
        try:
            self._reward = found(prices, thought_lengths)
        except Exception as error:
            raise UsageError(f"cannot create {self._title}:\n{plugins.last_frame(error)}") from error

    def score(self, group: Group) -> None:
        """Set `omission_reward` and `reward` on every episode of a closed group."""
        for episode, omission_reward in zip(group, self._checked(group), strict=True):
            episode.omission_reward = omission_reward
            episode.reward = (1 - self._mu) * episode.task_reward + self._mu * omission_reward

    def _checked(self, group: Group) -> list[float]:
        """A fault ends the run. Leaving such groups out would train on a skewed share of the tasks."""
        where = f"the group {group[0].group_id}, of the task {group[0].task_id}"
        try:
            scores = [float(score) for score in self._reward.score(list(group))]
        except Exception as error:
            raise RunError(f"{self._title} failed on {where}:\n{plugins.last_frame(error)}") from error
        if len(scores) != len(group) or not all(0 <= score <= 1 for score in scores):
            raise RunError(
                f"{self._title} must give {len(group)} numbers from 0 to 1 for {where}, and gave {scores}"
            )
        return scores


def written_thoughts(episodes: Iterable[Episode]) -> Iterator[tuple[int, int]]:
    """Each turn's index, with the tokens of its thought."""
    for episode in episodes:
        yield from enumerate(turn.thought_tokens for turn in episode.acting_turns)


def thought_lengths(thoughts: Iterable[tuple[int, int]]) -> tuple[float, ...]:
    """The mean written thought at each turn. A turn with none takes the turn before it."""
    written: dict[int, list[int]] = defaultdict(list)
    for index, length in thoughts:
        if length:
            written[index].append(length)
    means = [0.0]
    for index in range(max(written, default=-1) + 1):
        means.append(fmean(written[index]) if written[index] else means[-1])
    return tuple(means[1:])
