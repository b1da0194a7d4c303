"""The kinds of input. A new one is a package whose plan module is a base.InputModule, and a row here."""

from typing import NamedTuple


class InputKind(NamedTuple):
    description: str
    #: Already packed for training, so by default it is not split again.
    is_archive: bool = False
    #: The fields of ReadOptions that it uses. An option that no input of a build uses is refused.
    options: tuple[str, ...] = ()
    #: Its annotations are a file for each image. Its module has claims_folder(file, head), which says whether a file
    #: shows the folder around it to be of this kind, and its plan() is given folders as well as files.
    takes_folders: bool = False
    #: Its files hold the images themselves, as every archive does.
    embeds_images: bool = False


_OF_FILES = ("images", "masks")
_OF_FIELDS = ("label", "label_separator", "target", "caption_field")
_OF_RECORDS = (*_OF_FIELDS, "image_field", "mask_field")
_OF_COLUMNS = ("label_columns", "multi_label", "box_columns", "box_format", "split_field", "split_values")
# A file goes to the first kind that claims it, so the particular kinds come before the general ones.
INPUT_KINDS = {
    "recordio": InputKind("RecordIO", is_archive=True, options=("target",)),
    "tar": InputKind("WebDataset tar", is_archive=True, options=_OF_RECORDS),
    "tfrecord": InputKind("TFRecord", is_archive=True, options=_OF_RECORDS),
    "parquet": InputKind("Parquet shards", is_archive=True, options=(*_OF_FIELDS, "mask_field")),
    "laion": InputKind("base64 TSV", options=("label", "target"), embeds_images=True),
    "groundtruth": InputKind("Ground Truth manifest", options=(*_OF_FILES, *_OF_FIELDS, "mask_field")),
    "redcaps": InputKind("RedCaps annotations", options=(*_OF_FILES, "label", "caption_field")),
    "karpathy": InputKind("Karpathy captions", options=(*_OF_FILES, *_OF_FIELDS)),
    "export": InputKind("labelling tool export", options=(*_OF_FILES, *_OF_FIELDS, "image_field", "annotator")),
    "coco": InputKind("COCO annotations", options=(*_OF_FILES, "label")),
    "voc": InputKind("Pascal VOC", options=_OF_FILES, takes_folders=True),
    "yolo": InputKind("YOLO", options=(*_OF_FILES, "box_format"), takes_folders=True),
    "table": InputKind("table", options=(*_OF_FILES, *_OF_RECORDS, *_OF_COLUMNS)),
    "folder": InputKind("image folder", options=("masks",)),
}
