"""What the samples hold as a whole, and what of it a format has no place for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from shardwright.formats.containers.example import field_type, has_doubles
from shardwright.formats.dataset.description import Contents, FieldType, Masks
from shardwright.formats.images.check import extension_of
from shardwright.formats.images.mask_layouts import common_layout
from shardwright.formats.members import MASK_MEMBER
from shardwright.formats.outputs import OUTPUT_FORMATS, output_format, output_formats
from shardwright.formats.outputs.base import OutputFormat, SampleCounts
from shardwright.formats.sample import LabelKind, Numbers
from shardwright.storage.errors import DataError, UsageError
from shardwright.transforms.steps.rows.tally import Tally
from shardwright.transforms.steps.rows.topics import Topic, Trait
from shardwright.transforms.steps.settings import Settings

_IN_JSON = (Trait.CAPTIONS, Trait.FIELDS, Trait.HASHED_KEY)


def contents_of(tally: Tally, label_kind: LabelKind, samples: int, settings: Settings) -> Contents:
    having, formats, targets = map(tally.by_name, (Topic.TRAITS, Topic.IMAGE_FORMATS, Topic.TARGETS))
    outputs, kinds = output_formats(settings.formats), _field_kinds(tally)
    fields = {
        name: FieldType(field_type(kinds[name]), count == samples)
        for name, count in tally.by_name(Topic.FIELDS).items()
    }
    if len(targets) > 1:
        raise UsageError(f"The inputs have different regression targets: {', '.join(targets)}. Give them one name.")
    if any(output.has_typed_fields for output in outputs):
        fields |= dict.fromkeys(targets, FieldType("float", True))
    contents = Contents(
        label_kind=label_kind.name.lower(),
        has_captions=Trait.CAPTIONS in having,
        has_json=label_kind > LabelKind.SINGLE or not having.keys().isdisjoint(_IN_JSON),
        image_extension=extension_of(max(formats, key=formats.__getitem__)),
        fields=fields,
        mask=_masks(tally.by_name(Topic.MASKS), samples, outputs),
        target=next(iter(targets), None),
        features=settings.features,
    )
    for output in outputs:
        contents = output.settle(contents, _sample_counts(tally, contents))
    return contents


def _field_kinds(tally: Tally) -> dict[str, set[int]]:
    kinds = defaultdict(set)
    for name, kind, _ in tally.items(Topic.FIELD_KINDS):
        kinds[name].add(kind)
    return kinds


def _sample_counts(tally: Tally, contents: Contents) -> SampleCounts:
    samples, having = tally.total(Topic.IMAGE_FORMATS), tally.by_name(Topic.TRAITS)
    lengths = tally.items(Topic.BOX_COUNTS if contents.label_kind == "boxes" else Topic.LABEL_COUNTS)
    return SampleCounts(
        samples,
        samples - having.get(Trait.CAPTION_TEXT, 0) if contents.has_captions else 0,
        {length: count for _, length, count in lengths},
        _member_names(tally),
        [name for name, kinds in _field_kinds(tally).items() if has_doubles(kinds)],
    )


def _member_names(tally: Tally) -> list[str]:
    """Other than a mask's."""
    counts = tally.by_name(Topic.MEMBERS)
    return [name for name in counts if name != MASK_MEMBER or counts[name] > tally.total(Topic.MASKS)]


def _titles(outputs: Iterable[OutputFormat]) -> str:
    return " or ".join(OUTPUT_FORMATS[output.name] for output in outputs)


def _names_of(can_hold: Callable[[OutputFormat], bool]) -> str:
    return " or ".join(name for name in sorted(OUTPUT_FORMATS) if can_hold(output_format(name)))


def _masks(layouts: dict[str, int], samples: int, outputs: list[OutputFormat]) -> Masks | None:
    if not layouts:
        return None
    if not any(output.holds_masks for output in outputs):
        others = _names_of(lambda output: output.holds_masks)
        raise UsageError(f"{_titles(outputs)} has no place for masks. Add {others} to --to, or give --drop-field mask.")
    layout = common_layout(layouts)
    if layout is None:
        raise UsageError(
            f"{layouts['grey16']:,} masks hold 16-bit ids and others hold colours, so no trainer could read them "
            "alike. Save them all in one way, or give --drop-field mask."
        )
    return Masks(layout, sum(layouts.values()) == samples)


def format_notes(tally: Tally, contents: Contents, settings: Settings) -> Iterator[str]:
    outputs = output_formats(settings.formats)
    if _member_names(tally) and not any(output.holds_members for output in outputs):
        yield (
            f"{_titles(outputs)} has no place for the samples' other tar members and pictures. "
            f"Add {_names_of(lambda output: output.holds_members)} to --to to keep them."
        )
    for output in outputs:
        if contents.mask and not output.holds_masks:
            yield f"{_titles([output])} has no place for masks. They are in the other formats."
        yield from output.notes(contents, _sample_counts(tally, contents))


def refuse_large_labels(ids: Numbers, settings: Settings) -> None:
    for output in output_formats(settings.formats):
        if (most := output.largest_label) and (too_large := ids[(ids > most) | (ids < -most)]).size:
            raise DataError(
                f"{_titles([output])} holds labels exactly only up to {most:,}, and the input has the label "
                f"{too_large[0]}. Give the classes names or smaller numbers, or write another format."
            )
