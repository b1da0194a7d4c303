"""Distinguishing a list of tags, such as "haze road water", from a class name that has several words."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from shardwright.formats.inputs.errors import UnclearLabel
from shardwright.formats.inputs.labels import NO_SEPARATOR, plain_name

_ONE_NUMBER = re.compile(r"\d+,\d+|\d{1,3}([, ]\d{3})+")
_PLURAL = re.compile(r"(.*_)?(labels|tags|classes|categories|genres|attributes|ids)")


def separator_of(
    where: str, name: str, values: Iterable[Any], among: str = "|;, ", *, has_ids: bool = False
) -> str | None:
    """What separates the tags in a column's or attribute's values, if anything. Raises UnclearLabel if that is open.

    has_ids: another column numbers the values, so in doubt a space or a comma is part of a class name.
    """
    texts = {text for value in values if isinstance(value, str) and (text := value.strip()) and text[0] != "["}
    is_plural = _PLURAL.fullmatch(plain_name(name)) is not None
    for separator in among:
        runs = [{item.strip() for item in text.split(separator)} - {""} for text in sorted(texts)]
        several = [run for run in runs if len(run) > 1]
        if not several:
            continue
        uses = Counter(item for run in runs for item in run)
        alone = {item for run in runs if len(run) == 1 for item in run}
        # Tags recur in other combinations. The words of "golden retriever" and "hot dog" seldom do.
        recombine = 2 * sum(all(uses[item] > 1 for item in run) for run in several) > len(several)
        is_vocabulary = len(uses) <= len(runs) and (len(alone) > 1 or 2 * len(uses) <= len(runs))
        looks_like_tags = recombine and (is_vocabulary or separator != " ")
        are_ids = all(item.isdecimal() for item in uses)
        # 1,5 may be one and a half, and 1 500 fifteen hundred.
        may_be_one_number = all(_ONE_NUMBER.fullmatch(text) for text in texts if separator in text)
        if are_ids and (is_plural or not may_be_one_number):
            return separator
        # The words of hundreds of species' names recur too, but are nearly as many as the names.
        are_few = separator != " " or 2 * len(uses) <= len(runs) or 2 * len(alone) >= len(uses)
        if not are_ids and looks_like_tags and ((is_plural and are_few) or separator in "|;"):
            return separator
        is_listed = separator in "|;" or (is_plural and (separator == "," or _overlap(several, alone)))
        if (are_ids or looks_like_tags or is_listed) and not (has_ids and separator in ", "):
            example = min(text for text in texts if separator in text)
            raise UnclearLabel(
                f"{where}: a value of {name}, such as {example!r:.80}, may be several labels or one class.\n"
                f"  --label-separator '{separator}': they are several\n"
                f"  --label-separator {NO_SEPARATOR}: each value is one class"
            )
    return None


def _overlap(several: list[set[str]], alone: set[str]) -> bool:
    return 2 * sum(not run.isdisjoint(alone) for run in several) > len(several)
