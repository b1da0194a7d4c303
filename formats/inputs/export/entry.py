"""What a labelling tool says about one image, in terms that all tools share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardwright.formats.inputs.export.shapes import Shape
from shardwright.formats.sample import Reason


@dataclass
class Entry:
    place: str
    #: The image's path as written.
    path: str = ""
    #: A folder that tells images of one name apart.
    subset: str = ""
    #: The name of its split as written.
    split: str = ""
    size: tuple[float, float] | None = None
    #: Else shapes are measured in fractions of the image.
    in_pixels: bool = True
    shapes: list[Shape] = field(default_factory=list)
    #: Said of the whole image, by the name of the question: tags, choices and numbers; and free text.
    answers: dict[str, list[Any]] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)
    #: The image itself, in base64.
    embedded: str | None = None
    #: Why it is left out.
    reject: tuple[Reason, str] | None = None


class Declared(NamedTuple):
    """The classes that a project offers, used or not."""

    of_shapes: set[str]
    of_answers: set[str]


#: What a tool's reader yields. Text is a note for the user.
Item = Entry | Declared | str


@contextmanager
def or_rejected(entry: Entry, what: str) -> Iterator[None]:
    """A part of the entry that lacks a value, or has one of another type, makes the entry a reject."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed ({error!s:.120})"
        entry.reject = entry.reject or (Reason.BAD_LABEL, f"{what} {cause}")
