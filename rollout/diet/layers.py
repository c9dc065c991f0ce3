"""A set that never changes, and that costs little to extend however long a history has made it."""

from collections.abc import Iterable

type Layers[T] = tuple[frozenset[T], ...]
"""They have nothing in common, and each is over twice as large as the next, so they are few."""


def outside[T](layers: Layers[T], items: Iterable[T]) -> set[T]:
    found = set(items)
    for layer in layers:
        found = found - layer  # `-=` may walk the layer
    return found


def inside[T](layers: Layers[T], items: set[T]) -> set[T]:
    return {item for layer in layers for item in items & layer}


def extended[T](layers: Layers[T], items: set[T]) -> Layers[T]:
    new = frozenset(outside(layers, items))
    while layers and len(layers[-1]) <= 2 * len(new):
        layers, new = layers[:-1], layers[-1] | new
    return (*layers, new) if new else layers
