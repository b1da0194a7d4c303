"""What is tallied. Each entry of a tally has a topic, a name, an index and an amount."""

from enum import StrEnum, auto


class Topic(StrEnum):
    # FindCopies takes these for the census.
    #: Name: a sentence for the summary.
    NOTES = auto()
    #: A count of samples.
    UNLABELLED = auto()
    #: The sum of the rows' hashes.
    SOURCES = auto()
    #: Name: the class. Its samples, and the inputs that name it, rejects included.
    CLASS_SAMPLES = auto()
    CLASS_INPUTS = auto()
    #: Name: the class. Index: an id that the input gives it.
    INPUT_IDS = auto()
    #: Labels, by "named" or "bare".
    NAMING = auto()
    #: Samples. Index: their LabelKind.
    LABEL_KINDS = auto()
    #: Samples. Name: their split in the input, or in an earlier build.
    GIVEN_SPLITS = auto()
    EARLIER_SPLITS = auto()
    #: Name: a field that the split goes by or, for the message if that is missing, any field.
    HAS_FIELD = auto()
    FIELD_NAMES = auto()
    #: A sample of a field's values. Name: the field. Index: a draw. Amount: the bits of a float.
    NUMBERS = auto()

    # FindNearDuplicates takes these, the first to lay out its search and the others for the census.
    #: Pictures. Index: a term of their outlines, and its value.
    OUTLINE_TERMS = auto()
    #: Name: a count of near_duplicates.NearDuplicates.
    NEAR_DUPLICATES = auto()
    #: Sets. Name: their splits in the input. Index: how many units they would be without the search.
    NEAR_SPLITS = auto()
    #: Samples with a near-duplicate in the input's train. Name: their split or, of the second, a pair as JSON.
    TWINS = auto()
    TWIN_PAIRS = auto()
    #: Name: a set for the report, as JSON. Index: its rank.
    NEAR_EXAMPLES = auto()

    # AssignSplits takes these for its quotas.
    #: Samples. Name: their fixed split. Index: the cell.
    CELLS = auto()
    #: Index: the feature. Its count by split, the units that have it, and those that may move.
    FEATURES = auto()
    UNITS = auto()
    FREE_UNITS = auto()

    # KeepShards takes these to choose. Name: the split. Index, of all but the first: a part of the dataset in OUT.
    SPLIT_SAMPLES = auto()
    OLD_SAMPLES = auto()
    OLD_IMAGE_BYTES = auto()
    #: Those that were removed or have changed.
    OUTDATED_SAMPLES = auto()

    # ShuffleIntoShards takes these for the plan.
    #: Name: the split. Index: a range of its order, a stratum, or a class id.
    RANGES = auto()
    STRATA = auto()
    #: The same, of the samples that an append writes.
    ADDED_STRATA = auto()
    LISTED_LABELS = auto()
    BOX_LABELS = auto()
    #: Name: the split.
    IMAGE_BYTES = auto()
    FIELD_BYTES = auto()
    CAPTION_BYTES = auto()
    #: Of boxes, masks and other members.
    OTHER_BYTES = auto()
    #: Samples that an earlier build keeps from the split that the input gives.
    NOT_WHERE_GIVEN = auto()
    #: Samples. Name: their image format, a member's name, mask layout, target field, or Trait.
    IMAGE_FORMATS = auto()
    MEMBERS = auto()
    MASKS = auto()
    TARGETS = auto()
    TRAITS = auto()
    #: Samples. Index: the bits in their size, or how many labels or boxes they have.
    SIZES = auto()
    LABEL_COUNTS = auto()
    BOX_COUNTS = auto()
    #: Name: the field. Index, of the second: a kind of value that it has.
    FIELDS = auto()
    FIELD_KINDS = auto()
    #: Name: a field of description.Copies.
    COPIES = auto()
    #: Name: why they are not written, or "".
    BOXES = auto()
    LABELS = auto()
    CAPTIONS = auto()
    #: Name: the Reason or Remark.
    REJECTS = auto()
    REMARKS = auto()
    #: Name: the Reason or Remark, and a line about one row. Index: the row's position.
    REJECT_EXAMPLES = auto()
    REMARK_EXAMPLES = auto()

    # ShuffleIntoShards takes these for the schedule.
    #: Name: the split or, of the bytes, "format/split". Index: the part.
    PART_HASHES = auto()
    PART_BYTES = auto()
    #: The same hashes without the images.
    ANNOTATION_HASHES = auto()
    #: The sum of the hashes of the images, and how many have not been read whole.
    IMAGE_HASHES = auto()
    UNHASHED_IMAGES = auto()


class Trait(StrEnum):
    """The names in Topic.TRAITS: what a sample may have."""

    CAPTIONS = auto()
    #: Its first caption is not empty.
    CAPTION_TEXT = auto()
    FIELDS = auto()
    HASHED_KEY = auto()
    #: The previous build had it, or only the history knows it.
    KEPT = auto()
    REMEMBERED = auto()
    #: Kept, under another identity.
    RENAMED = auto()
