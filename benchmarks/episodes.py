"""The synthetic episodes that the benchmarks share. Their tokens are random."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elision.rollout.episode import Episode, Tokens, Turn, tokens
from elision.rollout.tree import Tree

CASES = ("omit", "omit_short", "strip", "keep")
PROMPT, OBSERVATION, ACTION, PLACEHOLDER = 200, 120, 15, 6
EPISODES, TURNS = 8, 10


class Call(NamedTuple):
    context: Tokens
    length: int
    omits: bool


@dataclass(frozen=True)
class Shape:
    case: str
    vocabulary: int = 2048
    stretch: int = 1
    """How many times longer every span is."""
    turns: int = TURNS

    def some(self, rng, mean, spread=0.25):
        size = round(self.stretch * mean * rng.uniform(1 - spread, 1 + spread))
        return tokens(rng.integers(self.vocabulary, size=size))

    def group(self, seed):
        prompt = self.some(np.random.default_rng(seed), PROMPT, spread=0)
        return [self._play(prompt, np.random.default_rng([seed, n + 1])) for n in range(EPISODES)]

    def _play(self, prompt, rng):
        """Yields each turn's call, and is sent what was sampled."""
        spans, live = [prompt], []
        for turn in range(self.turns):
            may_omit = self.case.startswith("omit") and 2 <= turn < self.turns - 1
            thought = len(self.some(rng, (25 if self.case == "omit_short" else 100) * (2 if turn < 2 else 1)))
            if may_omit and rng.random() < 0.4:
                thought = 0
            removes = may_omit and rng.random() < 0.45
            sampled = yield Call(
                np.concatenate(spans), thought + len(self.some(rng, ACTION)), removes or not thought
            )
            if removes:
                for index in live[-2:]:
                    spans[index] = self.some(rng, PLACEHOLDER)
                del live[-2:]
            spans += [sampled[thought:] if self.case == "strip" else sampled, self.some(rng, OBSERVATION)]
            live.append(len(spans) - 1)

    def episodes(self, seed):
        """A group, played with random tokens."""
        rng, group = np.random.default_rng([seed, 0, 1]), []
        for number, play in enumerate(self.group(seed)):
            episode, tree, sampled = _create_episode(self.case, seed, number), Tree(), None
            for _ in range(self.turns):
                context, length, omits = play.send(sampled)
                sampled = tokens(rng.integers(self.vocabulary, size=length))
                episode.turns.append(_create_turn(tree, context, sampled, self.vocabulary, omits))
            group.append(episode)
        return group


def create_sequences(rng, vocabulary, token_count, sequence_count):
    """Return a group of one-turn episodes that share no prefix. The second half of each is sampled."""
    group = [_create_episode("sequence", 0, number) for number in range(sequence_count)]
    for episode in group:
        context, sampled = np.split(tokens(rng.integers(vocabulary, size=token_count)), 2)
        episode.turns.append(_create_turn(Tree(), context, sampled, vocabulary, omits=False))
    return group


def _create_episode(case, group_id, number):
    reward = float(number % 2)
    return Episode(
        f"{group_id}-{number}", group_id, case, "task", [], "done", "", bool(reward), reward, 0, reward
    )


def _create_turn(tree, context, sampled, vocabulary, omits):
    logprobs = np.full(len(sampled), -math.log(vocabulary), dtype=np.float32)
    return Turn(*tree.add(context, sampled), sampled, logprobs, np.zeros_like(sampled), empty_thought=omits)
