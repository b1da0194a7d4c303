"""What columns are usually called. All patterns are for names as labels.plain_name spells them."""

import re
from collections.abc import Container, Iterable, Sequence

from shardwright.formats.inputs.labels import plain_name
from shardwright.storage.errors import UsageError

#: Columns without a header are column1, column2 and so on.
UNNAMED = "column"
#: The value of an option that switches a role off.
NONE = "none"

IMAGE = re.compile(
    r"(image|img|photo|picture)s?(_?(file|path|name|file_?name|file_?path|id|url|uri))?"
    r"|(file|rel|relative)_?(name|path)s?|files?|fname|paths?|jpg|png|webp|source_ref|gcs_file_path"
)
MASK = re.compile(
    r"(.*_)?(masks?|seg|segmentations?|seg_?map|label_?map|annotation|label|gt|ground_?truth|trimap)"
    r"(_?(\d+|image|img|file|path|name|file_?name|file_?path|ref|url|uri))?"
)
#: In order of preference, like the next three.
IDS = ("id", "image_id", "imageid", "img_id", "sample_id", "key", "uid", "uuid")
CAPTIONS = ("caption", "captions", "text", "txt", "description", "sentence", "sentences", "prompt", "alt_text")
#: These are captions only if their values differ from image to image, as a class's do not.
POSSIBLE_CAPTIONS = ("title", "alt", "alt_text", "headline")
SPLITS = (
    "split",
    "partition",
    "subset",
    "set",
    "data_split",
    "split_name",
    "eval_set",
    "data_set",
    "dataset",
    "ml_use",
    "usage",
)
#: The names above under which numbers, too, stand for splits.
NUMBERED_SPLITS = SPLITS[:7]
NUMBERED_LABEL = re.compile(r"(label|tag|class|category)_?\d+")
NUMBERED_CAPTION = re.compile(r"(caption|sentence|description)_?\d+")
CAPTION = re.compile(r"(.*_)?(caption|description|sentence)s?(_.*)?")
SPLIT_FLAG = re.compile(r"(is_?)?(train|training|val|valid|validation|test)(_(image|img|set))?")
#: Beside a label, a 0 in such a column says that the image does not have it.
PRESENCE = re.compile(r"confidence|(is_)?present|presence")
BOX = re.compile(r"(.*_|gt)?(b?box(es)?|bounding_?box(es)?|bndbox|rects?|rectangles?)(_?(2d|string|xyxy|xywh|cxcywh))?")
#: Four numbers under such a name are a box too.
PLACE = re.compile(
    r"(.*_)?(coords?|coordinates|position|location|bounds|extent|regions?|roi|objects?|annotations?|faces?)"
)
#: Under another name, a column that only looks like classes may as well be the weather or a counter.
KIND = re.compile(r".*(label|class|categor|tag|type|kind|name|species|breed|animal|defect|damage|finding|sign|brand).*")
ANGLE = re.compile(r"((b?box|rotation)_)?(angle|rotation|theta)(_(deg|rad))?")
#: These describe a box even where every box has the same value.
PER_BOX = re.compile(
    r"(is_?)?(difficult|truncated|occluded|crowd|group_?of|depiction|inside|ignored?)|occlusion|truncation|pose|area"
    r"|confidence|conf|score|(box|bbox|object|annotation|track|instance|rad|annotator|class|category|label)_?id"
    r"|annotator|segmentation|keypoints"
)
MEASURE = re.compile(
    r"(.*_)?(age|price|weight|mass|length|count|score|rating|year|angle|speed|distance|area|volume|temperature|amount"
    r"|duration|years|months|days|kg|cm|mm|mos|number|num|no|nr)|(num|n|number)_.*"
)
NEVER_LABEL = re.compile(
    r"(.*_)?(id|uid|index|idx|url|path|width|height|depth|channels|size|date|time|timestamp|hash|md5|sha\d+|licen[sc]e"
    r"|author|k?fold|status|notes?|remarks?|comments?|source|confidence|similarity|error_message|exif|lat|latitude|lon"
    r"|longitude|patient|subject|user|study|video|sequence|frame|row|annotator|question)"
    r"|(patient|subject|user|study|video|image)id|unnamed_\d+|index_level_\d+|"
)
#: In the name of a file that lists classes, not images.
CLASS_LIST = re.compile(r"classes|categories|class_?(names|list|dict|map)|label_?(map|names)|signnames")
#: Two numbers under such a name are a point.
POINT = re.compile(r"(.*_)?(cent(er|re)|pos|position|loc|location|xy|corner|tip|peak|click|gaze)")
_AXIS = re.compile(r"(?<![a-z])x|x(?![a-z])")
_COLUMN_AXIS = re.compile(r"(?<![a-z])col(umn)?(?![a-z])")


def fits(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(plain_name(name)) is not None


def is_unnamed(name: str) -> bool:
    return name.startswith(UNNAMED) and name[len(UNNAMED) :].isdigit()


def named(columns: Iterable[str], *usual: str) -> list[str]:
    """The columns with these names, in whatever spelling, in the order of the names."""
    columns = list(columns)
    return [column for name in usual for column in columns if plain_name(column) == name]


def points_among(columns: Iterable[str], large: Container[str]) -> list[str]:
    """The pairs whose names differ in just an x and a y, such as x_nose and y_nose, or in a column and a row.

    large: the columns whose numbers are too high to count the wells of a plate or the tiles of a grid.
    """
    by_name = {plain_name(column): column for column in columns}
    twins = [(name, _AXIS.sub("y", name, count=1)) for name in by_name]
    twins += [(name, _COLUMN_AXIS.sub("row", name, count=1)) for name in by_name if by_name[name] in large]
    return [by_name[name] for x, y in twins if x != y and y in by_name for name in (x, y)]


def column_called(columns: Iterable[str], name: str) -> str | None:
    """The column that a name in an option stands for."""
    columns = list(columns)
    return name if name in columns else next(iter(named(columns, plain_name(name))), None)


def no_such_column(where: str, option: str, name: str, columns: Sequence[str]) -> UsageError:
    more = f" and {len(columns) - 60:,} more" if columns[60:] else ""
    return UsageError(f"{where} has no column {name} for {option}. It has: {', '.join(columns[:60])}{more}.")
