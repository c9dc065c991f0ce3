"""Keeps a cache with explicit markers, such as Anthropic's, useful across edits.

Such a cache is read only where an earlier request had a marker. A client marks its newest message, and an
edit changes what lies before all of those. So the gateway also marks where its last edit began and ended:
the next one begins at that end, and finds everything before it cached.
"""

from collections.abc import Iterator, Sequence
from typing import Any

_MOST = 4
_KEY = "cache_control"


class Markers:
    """Those of one request. A client's newest one is enough for its messages, so its others may move."""

    def __init__(self, request: bytes, body: dict[str, Any], messages: Sequence[Any]) -> None:
        count = request.count(f'"{_KEY}"'.encode())  # inside a string, its quotes would be escaped
        marked = [(at, marker) for at, m in enumerate(messages) for marker in _markers(m)] if count else []
        self._marked = [*marked, *([(len(messages), body[_KEY])] if count and body.get(_KEY) else [])]
        self._free = _MOST - count

    @property
    def forbid_edits(self) -> bool:
        """Without a marker of ours, every edit would lose the whole cache."""
        return len(self._marked) == 1 and self._free < 1

    def add(self, messages: list[Any], places: Sequence[int]) -> None:
        """Mark the messages at these indices, the first ones first."""
        taken = {at for at, _ in self._marked}
        free, spare = self._free, sorted(taken - {*places, max(taken, default=0)})
        for index in places:
            # A later marker's lifetime may not be longer than an earlier one's.
            following = next((marker for at, marker in self._marked if at > index), None)
            content = messages[index].get("content")
            if index >= 0 and index not in taken and following and content and (free > 0 or spare):
                if (free := free - 1) < 0:
                    oldest = spare.pop(0)
                    messages[oldest] = _unmarked(messages[oldest])
                *blocks, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
                messages[index] = messages[index] | {"content": [*blocks, last | {_KEY: following}]}
                taken.add(index)


def _markers(holder: Any) -> Iterator[Any]:
    for block in holder["content"] if isinstance(holder.get("content"), list) else ():
        yield from _markers(block)
    if holder.get(_KEY):
        yield holder[_KEY]


def _unmarked(holder: Any) -> Any:
    inner = holder.get("content")
    rest = {name: value for name, value in holder.items() if name != _KEY}
    return rest | {"content": list(map(_unmarked, inner))} if isinstance(inner, list) else rest
