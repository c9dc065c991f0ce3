"""A corridor where it is known which observations are needed later, and which turns need a thought.

Rooms come in a random order and are alike in length. One gives the vault's colour, which nothing repeats,
not even the expert's thoughts. In another, a lamp is switched several times. Its state is a parity, so it has
to be followed step by step: no part of the steps is better than a guess.
"""

import random
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import accumulate
from operator import xor

from elision.rollout.envs.data import whole_number
from elision.rollout.envs.environment import Environment, Move, Split, Step

_COLOURS = ("red", "green", "blue", "yellow", "purple", "orange", "white", "black")
_NOISE = {
    "style": ("plain", "ornate", "rustic", "modern", "antique", "quaint"),
    "state": ("dusty", "broken", "clean", "worn", "damp", "faded"),
}
_FURNITURE = ("vase", "chair", "table", "shelf", "mirror", "clock", "bench", "chest", "rug", "stove")
_CONTROLS = {
    "switch": ("ignores", "flips"),
    "cord": ("skips", "pulls"),
    "button": ("misses", "presses"),
    "pedal": ("avoids", "kicks"),
}
"""What leaves the lamp as it is, and what switches it."""
_LAMP = ("off", "on")
_CLUE, _PUZZLE = "That is the vault's colour.", "A lamp is"
_TASKS = {"test": range(1000), "train": range(1000, 21000)}
_WALK_ON = "Nothing here blocks the way, so I walk on to the next room."


def is_needed_later(observation: str) -> bool:
    """Whether a turn after the one that acts on this observation needs it."""
    return _CLUE in observation


def needs_thought(observation: str) -> bool:
    """Whether the turn that acts on this observation needs a thought."""
    return _PUZZLE in observation


@dataclass(frozen=True)
class _Room:
    text: str
    thought: str
    action: str = "next"
    clue: str = ""


class Vault(Environment):
    instructions = (
        "Leave a room with 'next' or, where a lamp is switched, by saying whether it ends 'on' or 'off'. "
        "At the vault, answer with its colour."
    )
    max_turns = 10  # for the default `rooms`. A dry run reads it without creating an instance

    def __init__(self, rooms: int = 6) -> None:
        self._most = whole_number("rooms", rooms, least=3)
        self.max_turns = rooms + 4

    def tasks(self, split: Split) -> Sequence[str]:
        return [str(number) for number in _TASKS[split]]

    def reset(self, task_id: str) -> str:
        rng = random.Random(task_id)
        colour = rng.choice(_COLOURS)
        rooms = [_with_clue(rng, colour), _with_lamp(rng)]
        rooms += [_with_noise(rng) for _ in range(rng.randint(self._most - 1, self._most) - len(rooms))]
        rng.shuffle(rooms)
        start = _Room(
            "You are at the start of a corridor. Open the vault at its end.",
            f"I am at the start of the corridor, and the vault is at its end. {_WALK_ON}",
        )
        vault = _Room(
            "You stand before the vault. It asks for its colour.",
            "This is the vault. One of the rooms on the way was about it, so I look back at that room "
            "and give the colour of its furniture.",
            colour,
        )
        self._rooms, self._at = (start, *rooms, vault), 0
        return start.text

    def step(self, action: str) -> Step:
        room, action = self._rooms[self._at], " ".join(action.lower().split())
        if room is not self._rooms[-1] and action == room.action:
            self._at += 1
            return Step(self._rooms[self._at].text)
        if needs_thought(room.text) and action in _LAMP:
            return Step("That is wrong, and the door stays shut.", done=True)
        return Step("That does nothing here.")

    def answer(self, text: str) -> Step:
        vault = self._rooms[-1]
        opens = self._rooms[self._at] is vault and text.strip().lower() == vault.action
        return Step("The vault opens." if opens else "The vault stays shut.", float(opens), True)

    def expert(self) -> Move:
        room = self._rooms[self._at]
        clue = "".join(seen.clue for seen in self._rooms[: self._at + 1])
        return Move(room.thought, room.action, room is self._rooms[-1], clue or "No clue yet.")

    def copy(self) -> Environment:
        return copy(self)


def _furniture(rng: random.Random, look: str) -> str:
    things = [f"a {look} {thing}" for thing in rng.sample(_FURNITURE, 5)]
    return f"This room has {', '.join(things[:-1])} and {things[-1]}."


def _with_clue(rng: random.Random, colour: str) -> _Room:
    return _Room(
        f"{_furniture(rng, colour)} {_CLUE}",
        f"All of the furniture here has one thing in common, and it is about the vault. {_WALK_ON}",
        clue=f"The colour is {colour}.",
    )


def _with_noise(rng: random.Random) -> _Room:
    kind = rng.choice(list(_NOISE))
    return _Room(
        f"{_furniture(rng, rng.choice(_NOISE[kind]))} That is the house's {kind}.",
        f"All of the furniture here has one thing in common, and it is about the house. {_WALK_ON}",
    )


def _with_lamp(rng: random.Random) -> _Room:
    first, *switched = (rng.getrandbits(1) for _ in range(len(_CONTROLS) + 1))
    states = [_LAMP[state] for state in accumulate(switched, xor, initial=first)]
    verbs = [pair[bit] for pair, bit in zip(_CONTROLS.values(), switched, strict=True)]
    deeds = [f"{verb} its {control}" for verb, control in zip(verbs, _CONTROLS, strict=True)]
    return _Room(
        f"This room is bare. {_PUZZLE} {('dark', 'lit')[first]}. A ghost {', '.join(deeds)}.",
        ", ".join(f"{verb} {state}" for verb, state in zip(["It starts", *verbs], states, strict=True)),
        states[-1],
    )
