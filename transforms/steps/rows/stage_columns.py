"""The columns that each stage adds to those of formats.sample.SCHEMA. A stage starts its own as nulls."""

import pyarrow as pa

from shardwright.formats.sample import HASH, SCHEMA

Columns = dict[str, pa.DataType]

READ: Columns = {
    # The row's place in the input order.
    "position": pa.int64(),
}
CHECK: Columns = {
    # The input's own file and hashes, where the image was copied or re-encoded into a scratch file.
    "origin_path": pa.string(),
    "origin_sketch": pa.uint64(),
    "origin_fingerprint": HASH,
}
#: The check adds these too, for later builds.
SOURCES: Columns = {
    # Changes when the image's source does.
    "source_version": pa.uint64(),
    # What else a later build needs in order not to look at the image again.
    "checked": pa.binary(),
    # Where an earlier build or attempt has the bytes to store.
    "kept": pa.struct({"file": pa.string(), "offset": pa.int64(), "length": pa.int64(), "build": pa.string()}),
    # What near-duplicates are found by.
    "signature": pa.binary(),
}
IDENTITIES: Columns = {
    # A hash of the identity that no other sample has, even if it has the same identity.
    "uid": pa.uint64(),
    "shares_identity": pa.bool_(),
    # The split in an earlier build, and whether that very build had the sample.
    "earlier_split": pa.string(),
    "was_in_previous": pa.bool_(),
    # That build had its image under a name that is gone.
    "was_renamed": pa.bool_(),
}
COPIES: Columns = {
    # Shared by byte-identical images.
    "copy_set": pa.uint64(),
    # The value of --group-by.
    "group": pa.string(),
}
NEAR_DUPLICATES: Columns = {
    # Shared by images that look alike.
    "near_set": pa.uint64(),
    # The split in which earlier builds had an image of that set.
    "near_split": pa.string(),
}
SPLIT: Columns = {
    # Class ids. Which of the three are filled depends on the dataset's LabelKind.
    "label": pa.int64(),
    "labels": pa.list_(pa.int64()),
    "box_labels": pa.list_(pa.int64()),
    # The place among the classes of the one that the sample counts under, and the piece of it that one worker ranks.
    "stratum": pa.int64(),
    "cell": pa.int64(),
    # Null for a reject.
    "split": pa.string(),
}
APPEND: Columns = {
    # The number of the index file that has the sample in OUT, if it is unchanged.
    "old_part": pa.int64(),
}
SHUFFLE: Columns = {
    # The sample's place in its split, and whether it is there a second time to make shards equal.
    "number": pa.int64(),
    "repeat": pa.bool_(),
}
WRITE: Columns = {
    "key": pa.string(),
}

_STAGES = (READ, CHECK, SOURCES, IDENTITIES, COPIES, NEAR_DUPLICATES, SPLIT, APPEND, SHUFFLE, WRITE)
TYPES = dict(zip(SCHEMA.names, SCHEMA.types)) | {name: kind for stage in _STAGES for name, kind in stage.items()}
