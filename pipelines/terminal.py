"""Showing text that came from data, so that it stays text."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from shardwright.storage.paths import redact

_talking = ContextVar("talking", default=True)


def printable(text: str) -> str:
    """Control characters, which a terminal would obey, are shown as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.0f} {unit}" if size >= 9.95 or unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def table_lines(rows: list[list[str]], left: int = 1) -> list[str]:
    """Columns padded to one width; all but the first few are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join(
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in rows
    ]


def say(sentence: str) -> None:
    """Tell the user something along the way. Standard output is kept for the result."""
    if is_talking():
        print(printable(redact(sentence)), file=sys.stderr, flush=True)


def is_talking() -> bool:
    return _talking.get()


@contextmanager
def talking(aloud: bool) -> Iterator[None]:
    """Whether this thread shows notes and progress."""
    before = _talking.set(aloud)
    try:
        yield
    finally:
        _talking.reset(before)
