"""Well-known tables, each told by its columns, with the options that read it as its makers meant."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from shardwright.formats.inputs.base import ReadOptions
from shardwright.formats.inputs.labels import plain_name


class KnownLayout(NamedTuple):
    name: str
    columns: str
    options: dict[str, Any]


KNOWN_LAYOUTS = (
    KnownLayout("CelebA's partition", "image_id partition", {"split_values": ("0=train", "1=valid", "2=test")}),
    KnownLayout("CheXpert", "frontal_lateral no_finding", {"label_columns": ("No Finding..Support Devices",)}),
    KnownLayout(
        "CUB-200-2011",
        "image_class_labels train_test_split",
        {"split_field": "train_test_split", "split_values": ("1=train", "0=test"), "box_columns": ("none",)},
    ),
    KnownLayout("Flickr30k", "image_name comment_number comment", {"caption_field": "comment"}),
    KnownLayout("Global Wheat 2021", "boxesstring domain", {"box_format": "xyxy", "label": "none"}),
    KnownLayout("Google Landmarks", "id landmark_id", {"label": "landmark_id"}),
    KnownLayout(
        "Great Barrier Reef", "video_id video_frame annotations", {"image_field": "video_{video_id}/{video_frame}.jpg"}
    ),
    KnownLayout("GTSRB", "roi_x1 classid", {"box_columns": ("none",)}),
    KnownLayout("HAM10000", "lesion_id dx dx_type", {"label": "dx"}),
    KnownLayout("NIH ChestX-ray", "image_index finding_labels", {"label": "Finding Labels", "label_separator": "|"}),
    KnownLayout("NIH ChestX-ray boxes", "image_index finding_label", {"label": "Finding Label", "box_format": "xywh"}),
    KnownLayout("Open Images", "imageid labelname confidence", {"multi_label": True}),
    KnownLayout("PetFinder Pawpularity", "id pawpularity", {"target": "Pawpularity"}),
    KnownLayout("RSNA Bone Age", "id boneage male", {"target": "boneage"}),
    KnownLayout("SIIM COVID-19", "id boxes label studyinstanceuid", {"label": "none", "box_format": "xywh"}),
    KnownLayout("RSNA Pneumonia", "patientid x y width height target", {"box_format": "xywh"}),
)
# An option that the user gave overrules a layout's options for the same role.
_ROLES = (
    ("label", "label_columns", "label_separator", "target"),
    ("box_columns", "box_format"),
    ("split_field", "split_values"),
)


def with_known_layouts(options: ReadOptions, tables: Iterable[Iterable[str]]) -> tuple[ReadOptions, list[str]]:
    """The options for tables with these columns, and the names of the layouts that added to them."""
    column_sets, used = [set(map(plain_name, columns)) for columns in tables], list[str]()
    for layout in KNOWN_LAYOUTS:
        if any(columns.issuperset(layout.columns.split()) for columns in column_sets):
            added = {name: value for name, value in layout.options.items() if not _is_settled(options, name)}
            options, used = replace(options, **added), used + [layout.name] * bool(added)
    return options, used


def _is_settled(options: ReadOptions, name: str) -> bool:
    role = next((names for names in _ROLES if name in names), (name,))
    return any(getattr(options, other) not in (None, ()) for other in role)
