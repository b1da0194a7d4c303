"""Class names that differ only in case or spacing. ANGER is anger, but ImageNet's Cardigan is a dog."""

import csv
import io

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.storage.errors import UsageError
from shardwright.transforms.steps.settings import OFF

_SHOWN = 20


def refuse_respellings(classes: pa.Table, deliberate: pa.Array) -> None:
    """classes: name and samples. Spellings pass if all are deliberate. Single letters do too, as in EMNIST."""
    classes = classes.filter(pc.and_(pc.greater(classes["samples"], 0), pc.greater(pc.utf8_length(classes["name"]), 1)))
    folded = pc.replace_substring_regex(pc.utf8_lower(classes["name"]), r"(\pL)[-_ ]+(\pL)", r"\1 \2")
    if len(pc.unique(folded)) == len(folded):
        return
    classes = classes.append_column("folded", folded).append_column("known", pc.is_in(classes["name"], deliberate))
    lower_first = classes.sort_by([("folded", "ascending"), ("name", "descending")])
    groups = lower_first.group_by("folded", use_threads=False).aggregate([("name", "list"), ("known", "all")])
    unclear = pc.and_not(pc.greater(pc.list_value_length(groups["name_list"]), 1), groups["known_all"])
    pairs = [(other, first) for first, *others in groups["name_list"].filter(unclear).to_pylist() for other in others]
    if pairs:
        csv.writer(lines := io.StringIO(), lineterminator="\n").writerows([("from", "to"), *pairs[:_SHOWN]])
        more = f"... and {len(pairs) - _SHOWN:,} more\n" * (len(pairs) > _SHOWN)
        raise UsageError(
            f"Some class names differ only in letter case or spacing, such as {pairs[0][0]!r} and {pairs[0][1]!r}.\n"
            f"To merge them, save these lines and give the file with --class-map:\n{lines.getvalue()}{more}"
            f"If they are different classes, give --class-map {OFF}, or map each to itself."
        )
