"""The metadata with which tfds.builder_from_directory opens the TFRecord shards."""

from typing import Any

import msgspec

from shardwright.formats.containers.example import EXACT
from shardwright.formats.dataset.description import Contents, Dataset, File
from shardwright.formats.images.mask_layouts import LAYOUTS
from shardwright.formats.members import MASK
from shardwright.formats.outputs.tfrecord_namings import feature_name

_PACKAGE = "tensorflow_datasets.core.features"
_DTYPES = {"int": "int64", "float": "float32", "text": "string", "json": "string"}


def metadata_files(dataset: Dataset) -> dict[str, bytes]:
    splits = [_split(dataset.name, name, split.shards["tfrecord"]) for name, split in dataset.splits.items()]
    info: dict[str, Any] = {
        "name": dataset.name.replace("-", "_"),
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": splits,
    }
    if answer := _supervised_key(dataset.contents):
        info["supervisedKeys"] = {"tuple": {"items": [{"featureKey": "image"}, {"featureKey": answer}]}}
    features = _feature("features_dict.FeaturesDict", featuresDict={"features": _features(dataset)})
    files = {"dataset_info.json": msgspec.json.encode(info), "features.json": msgspec.json.encode(features)}
    if dataset.label_kind == "single" and not dataset.bare_labels:
        names = [" ".join(name.split()) for name in dataset.classes.values()]
        # TFDS reads a name a line, and refuses the dataset if two are equal or one is empty.
        if all(names) and len(set(names)) == len(names):
            files["label.labels.txt"] = "".join(f"{name}\n" for name in names).encode()
    return files


def _split(dataset: str, name: str, shards: list[File]) -> dict[str, Any]:
    """After --append the shards' numbers have gaps, and pass the total in their names. TFDS opens no empty shard."""
    numbered = [shard.path.removesuffix(".tfrecords").rsplit("-", 3) for shard in shards]
    lengths = {int(number): shard.samples for (_, number, _, _), shard in zip(numbered, shards)}
    count, total = max(lengths) + 1, numbered[0][-1]
    numbers = "{SHARD_X_OF_Y}" if count == int(total) else f"{{SHARD_INDEX}}-of-{total}"
    return {
        "name": name,
        "shardLengths": [str(lengths.get(number, 0)) for number in range(count)],
        "numBytes": str(sum(shard.bytes for shard in shards)),
        "filepathTemplate": f"{{SPLIT}}/{dataset}-{{SPLIT}}-{numbers}.tfrecords",
    }


def _supervised_key(contents: Contents) -> str | None:
    if contents.label_kind == "single":
        return "label"
    if contents.target and "/" not in contents.target:
        return feature_name(contents.target, contents)
    return MASK if contents.mask else None


def _features(dataset: Dataset) -> dict[str, Any]:
    text = _feature("text_feature.Text", text={})
    features = {"image": _image(3, "uint8"), "key": text}
    if masks := dataset.contents.mask:
        mask = _image(*LAYOUTS[masks.layout])
        # A sequence is the one kind of feature that a record may lack.
        features[MASK] = (
            mask if masks.always else _feature("sequence_feature.Sequence", sequence={"feature": mask, "length": "-1"})
        )
    if dataset.label_kind == "single":
        count = max(map(int, dataset.classes), default=0) + 1
        features["label"] = _feature("class_label_feature.ClassLabel", classLabel={"numClasses": str(count)})
    elif dataset.label_kind != "none":
        features["labels"] = _tensor("int64", -1)
    if dataset.label_kind == "boxes":
        features |= {"box_labels": _tensor("int64", -1), "boxes": _tensor("float32", -1, 4)}
    if dataset.contents.has_captions:
        features["caption"] = text
    for name, field in dataset.contents.fields.items():
        # TFDS fails on a declared feature that a record lacks, and takes a slash for nesting.
        if field.always and name and "/" not in name:
            element, _, is_list = field.type.partition("-")
            feature = feature_name(name, dataset.contents)
            features[feature] = _tensor(_DTYPES[element], *([-1] if is_list else []))
            if name in dataset.contents.exact_fields:
                features[feature + EXACT] = text
    return features


def _feature(python_class: str, **description: Any) -> dict[str, Any]:
    return {"pythonClassName": f"{_PACKAGE}.{python_class}", **description}


def _image(channels: int, dtype: str) -> dict[str, Any]:
    return _feature("image_feature.Image", image={"shape": {"dimensions": ["-1", "-1", str(channels)]}, "dtype": dtype})


def _tensor(dtype: str, *dimensions: int) -> dict[str, Any]:
    shape = {"dimensions": [str(size) for size in dimensions]}
    return _feature("tensor_feature.Tensor", tensor={"shape": shape, "dtype": dtype, "encoding": "none"})
