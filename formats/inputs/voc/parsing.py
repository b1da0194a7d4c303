"""From an annotation file's bytes to its XML elements."""

import re
from xml.etree.ElementTree import Element, ParseError, fromstring

from shardwright.formats.inputs.paired.chunk import BadAnnotation
from shardwright.formats.text import preview_text

# An element's whole text, if XML reads it as it is written.
_PLAIN_TEXT = re.compile(r">([ -%'-;=?-~]+)</")
_MARK = "\ue000"
_MOST_TREES, _LARGEST_FILE = 256, 16 << 10


class Parser:
    """One tool's files differ mostly in their texts, so a tree is parsed once and refilled: 8% of a build."""

    def __init__(self) -> None:
        #: By the markup of a file: its tree, and the elements that take its texts.
        self._trees: dict[str, tuple[Element, list[Element]]] = {}

    def parse(self, content: bytes) -> Element:
        """The tree is valid until the next call. Raises BadAnnotation."""
        if not content.isascii() or len(content) > _LARGEST_FILE:
            return _parse(content)
        pieces = _PLAIN_TEXT.split(content.decode())
        markup, texts = f">{_MARK}</".join(pieces[::2]), pieces[1::2]
        if markup not in self._trees:
            root = _parse(content)
            if len(self._trees) == _MOST_TREES:
                return root
            self._trees[markup] = root, _holders(root, markup)
        root, holders = self._trees[markup]
        if len(holders) != len(texts):  # Some of the texts lie in comments, or after a child.
            return _parse(content)
        for element, text in zip(holders, texts):
            element.text = text
        return root


def _holders(root: Element, markup: str) -> list[Element]:
    if "&#" in markup:  # A reference could pass for the mark.
        return []
    marked = fromstring(markup.lstrip())
    return [element for element, twin in zip(root.iter(), marked.iter()) if twin.text == _MARK]


def _parse(content: bytes) -> Element:
    # Entities are what lets a small file unfold into a huge one. UTF-16 would hide them from this search.
    if b"<!ENTITY" in content or b"\0" in content:
        raise BadAnnotation("its XML declares entities or is not UTF-8")
    try:
        root = fromstring(content.lstrip())
    except (ParseError, ValueError, LookupError) as error:
        advice = " Save it as UTF-8." if "\ufffd" in preview_text(content) or "multi-byte" in str(error) else ""
        raise BadAnnotation(f"its XML does not parse: {error}.{advice}") from None
    if root.tag.lower() != "annotation":
        raise BadAnnotation(f"its XML holds <{root.tag:.80}>, not <annotation>")
    return root
