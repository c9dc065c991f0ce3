"""The words and paths in a text. Splitting bytes is many times faster than a regular expression."""

import re
import string
from collections.abc import Iterator

type Words = set[bytes]


def _spaces_for_all_but(kept: str) -> bytes:
    return bytes(byte if chr(byte) in kept or byte > 127 else ord(" ") for byte in range(256))


_WORD = f"{string.ascii_letters}{string.digits}_\n"
_PARTS, _WHOLE = _spaces_for_all_but(_WORD), _spaces_for_all_but(f"{_WORD}./-")
_PLAIN = re.compile(rb"[A-Za-z][a-z]{3,}")
_CODE = re.compile(rb"(?!\d)[\w\x80-\xff]{4,}|[\w.-]*(?:/[\w.-]+)+|[\w-]+\.[A-Za-z]{1,4}|\d{5,}")


def whole(text: str) -> Words:
    """A path, or words that dots or hyphens join, is one word here."""
    return set(text.encode(errors="replace").translate(_WHOLE).split())


def of(text: str) -> Words:
    """The whole words, and their parts."""
    found = whole(text)
    found.update(b" ".join(found).translate(_PARTS).split())
    return found


def by_line(text: str) -> Iterator[bytes]:
    """For each line, its words with spaces between them."""
    data = text.encode(errors="replace")
    return map(
        b" ".join, zip(*(data.translate(table).split(b"\n") for table in (_PARTS, _WHOLE)), strict=True)
    )


def weight(word: bytes) -> int:
    """A path, an identifier or a long number counts twice, and a short word not at all."""
    return 1 if _PLAIN.fullmatch(word) else 2 if _CODE.fullmatch(word) else 0
