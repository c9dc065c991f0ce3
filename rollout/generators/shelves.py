"""Where the keys and values of running requests lie: a row each, among rows of about the same length."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import Tensor

_NARROWEST = 128


def width_for(length: int) -> int:
    """One of 128, 256, 384, 512, 768, 1024 and so on."""
    step = max(1 << max(length.bit_length() - 2, 0), _NARROWEST)
    return -(-length // step) * step


@dataclass(slots=True, eq=False)
class Shelf[T]:
    """Its owners fill the first rows, so one attention reads them all in place."""

    states: Tensor  # [layers, 2, rows, heads, width, head_dim]
    owners: list[T] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.states.shape[2]

    def resize(self, rows: int) -> None:
        old, used = self.states, len(self.owners)
        self.states = old.new_zeros(*old.shape[:2], rows, *old.shape[3:])
        self.states[:, :, :used] = old[:, :, :used]


class Shelves[T]:
    """A decoding step reads as much as its longest row for every row, so short ones keep apart from long."""

    def __init__(self, like: Tensor, capacity: int) -> None:
        """`like` is [layers, 2, 0, heads, 0, head_dim]. `capacity` is in tokens."""
        self._like, self._capacity = like, capacity
        self._by_width: dict[int, Shelf[T]] = {}
        self._places: dict[T, tuple[Shelf[T], int]] = {}

    def __iter__(self) -> Iterator[Shelf[T]]:
        return (shelf for shelf in self._by_width.values() if shelf.owners)

    def __len__(self) -> int:
        return len(self._places)

    def row(self, owner: T) -> Tensor:
        """[layers, 2, heads, width, head_dim], until the next `add` or `remove`."""
        shelf, index = self._places[owner]
        return shelf.states[:, :, index]

    def add(self, owner: T, length: int) -> bool:
        """Unless there is no room. A first owner always finds some."""
        width, shelves = width_for(length), self._by_width
        free = self._capacity - width - sum(size * len(shelf.owners) for size, shelf in shelves.items())
        if free < 0 and self._places:
            return False
        if width not in shelves:
            shape = self._like.shape
            shelves[width] = Shelf(self._like.new_zeros(*shape[:4], width, shape[5]))
        shelf = shelves[width]
        if (used := len(shelf.owners)) == shelf.rows:
            spare = min(used, max(free, 0) // width)
            if sum(size * (s.rows - len(s.owners)) for size, s in shelves.items()) + spare * width > free:
                for other in shelves.values():
                    if other.rows > len(other.owners):
                        other.resize(len(other.owners))
            shelf.resize(used + 1 + spare)
        self._places[owner] = shelf, used
        shelf.owners.append(owner)
        return True

    def remove(self, owner: T) -> None:
        """The shelf's last row takes its place."""
        shelf, index = self._places.pop(owner)
        if (last := shelf.owners.pop()) is not owner:
            shelf.states[:, :, index] = shelf.states[:, :, len(shelf.owners)]
            shelf.owners[index], self._places[last] = last, (shelf, index)
