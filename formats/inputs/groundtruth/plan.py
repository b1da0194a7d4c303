"""Recognising manifests, and choosing their label attribute and image paths.

A job's metadata says on each line what its label means. Any other manifest is read whole first, if it is not too large.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from shardwright.formats.inputs.annotations.label_reading import LabelReading
from shardwright.formats.inputs.base import InputFile, ReadOptions, ReadPlan
from shardwright.formats.inputs.groundtruth import labels as gt
from shardwright.formats.inputs.groundtruth.chunk import ManifestChunk
from shardwright.formats.inputs.groundtruth.labels import LabelRule
from shardwright.formats.inputs.groundtruth.masks import METADATA, SOURCE, Line, is_mask, mask_rule, metadata_of
from shardwright.formats.inputs.groundtruth.survey import ManifestSurvey, every_line, possible_labels, values_of
from shardwright.formats.inputs.labels import NO_LABEL, parse_names
from shardwright.formats.inputs.locating.locate import Finder
from shardwright.formats.inputs.reading import lines
from shardwright.formats.inputs.reading.files import unpacked_extension
from shardwright.formats.inputs.reading.side_by_side import side_by_side
from shardwright.storage.errors import DataError, UsageError

_SAMPLED_LINES = 20_000
_MOST_EXTRAS = 16


def claims(file: InputFile, head: bytes) -> bool:
    if unpacked_extension(file.name) == "manifest":
        return True
    first_line = lines.text_head(file, head).lstrip().partition(b"\n")[0]
    return first_line.startswith(b"{") and b'"source-ref"' in first_line


def plan(files: Sequence[InputFile], options: ReadOptions) -> ReadPlan:
    finder, most = Finder(options.images), min(512, max(_SAMPLED_LINES // len(files), 16))
    samples, locators = [], []
    for file, blocks in zip(files, lines.sample_blocks(files)):
        sample = lines.sampled_objects(blocks, file.url, most)
        written = [line[SOURCE] for line in sample if isinstance(line.get(SOURCE), str)]
        if not written and any(block.data.strip() for block in blocks) and len(files) == 1:
            raise DataError(f"{file.url}: its lines have no {SOURCE}, so it lists no images. Is it a table (--from)?")
        locators.append(finder.settle(file.url, written))
        samples.append(sample)
    result = ReadPlan([], finder.conclude(), locations=finder.image_folders())

    surveys = _surveys(files, samples, options)
    seen = [line for survey in surveys for line in survey.lines]
    rule = _first_rule(files[0], options, seen, surveys)
    rules, used = [], []
    for file, sample, survey, locator in zip(files, samples, surveys, locators):
        masks = mask_rule(file, [*sample, *survey.lines], locator, options, result)
        settled, found = _settle(file, survey.lines, replace(rule, masks=masks))
        rules.append(settled)
        used.append(found)
    tasks = dict(chain.from_iterable(found.items() for found in used))
    if len(set(tasks.values())) > 1:
        raise gt.several_labels(files[0].url, [f"{name} ({task})" for name, task in tasks.items()])
    task, has_masks = next(iter(tasks.values()), None), any(rule.masks.attributes for rule in rules)
    if rule.chosen and not task and not has_masks:
        raise _no_such_attribute(files[0], rule.chosen, seen)
    if not task and not rule.ignore_labels and any(map(gt.job_attributes, seen)) and not rule.chosen:
        task = "classes"  # Every line that was seen has failed.
    name = ", ".join(list(tasks)[:5]) + (", ..." if len(tasks) > 5 else "")
    reading = LabelReading.of(files[0].url, name, values_of(surveys, tasks if task == "classes" else ()), options)
    box_keys = {
        key for line in seen for name in tasks if gt.has_boxes(line.get(name)) for key in gt.box_keys(line[name])
    }

    for file, sample, locator, rule, found, ranges in zip(
        files, samples, locators, rules, used, lines.cut_files(files)
    ):
        rule, usual = replace(rule, task=task, reading=reading, box_keys=tuple(box_keys)), next(iter(found), None)
        others = {key for line in sample for key in line if not key.endswith(METADATA)} - {SOURCE, usual or "label"}
        extras = tuple(sorted(others)[:_MOST_EXTRAS])
        result.chunks += [ManifestChunk(each, locator, rule, usual, extras, file.split) for each in ranges]
    result.label_field = (name or None) if task in ("classes", "boxes") else None
    result.notes += reading.describe(name)
    if any(rule.tags for rule in rules):
        result.notes.append("Each attribute of a line is one of its labels, named by its class-name.")
    if any("confidence" in metadata_of(line, key) for line in seen for key in tasks) and task == "classes":
        result.notes.append("The confidence, job name and date in the label's metadata are not carried.")
    if task == "custom":
        result.notes.append(f"{name} gives no classes; it is carried as a field, and files it names are not copied.")
    if not task and not has_masks and not rule.ignore_labels:
        result.notes.append("The manifests have no labels; --label NAME makes any attribute the label.")
    return result


def _surveys(files: Sequence[InputFile], samples: Sequence[list[Line]], options: ReadOptions) -> list[ManifestSurvey]:
    unclear = [file for file, sample in zip(files, samples) if not _explains_itself(sample, options)]
    scanned = unclear if lines.can_scan(*unclear) else list(filter(lines.can_scan, unclear))[:1]
    whole = dict(zip(scanned, side_by_side(lambda file: ManifestSurvey(every_line(file)), scanned)))
    return [whole.get(file) or ManifestSurvey(sample) for file, sample in zip(files, samples)]


def _explains_itself(sample: list[Line], options: ReadOptions) -> bool:
    """Whether this is the output of one job, with nothing that depends on its other lines."""
    found = [(line, key) for line in sample for key in gt.job_attributes(line) if key in line]
    keys = {key for _, key in found}
    if len(keys) != 1 or options.label not in (None, NO_LABEL, *keys) or options.target or options.mask_field:
        return False
    if any(gt.has_boxes(line[key]) and gt.box_keys(line[key]) for line, key in found):
        return False
    return all(metadata_of(line, key).keys() & {"class-name", "class-map"} for line, key in found)


def _first_rule(file: InputFile, options: ReadOptions, seen: list[Line], surveys: list[ManifestSurvey]) -> LabelRule:
    keys = {key for line in seen for key in line}
    for names in (parse_names(options.mask_field), parse_names(options.caption_field), parse_names(options.target)):
        if names and keys.isdisjoint(names):
            raise _no_such_attribute(file, names, seen)
    label, rule = options.target or options.label, LabelRule(caption=options.caption_field or "caption")
    if label in keys:
        return replace(rule, chosen=(str(label),))
    if label in (NO_LABEL, gt.EVERY):
        return replace(rule, tags=label == gt.EVERY, ignore_labels=label == NO_LABEL)
    if label:
        return replace(rule, chosen=parse_names(label))
    has_masks = options.mask_field or any(is_mask(line, key) for line in seen for key in line)
    if rule.caption in keys or has_masks or any(map(gt.job_attributes, seen)) or gt.hand_made_attributes(seen):
        return rule
    if len(guessed := [name for name in possible_labels(file.url, surveys) if name not in options.drop_fields]) > 1:
        raise gt.several_labels(file.url, guessed)
    return replace(rule, chosen=tuple(guessed))


def _settle(file: InputFile, seen: list[Line], rule: LabelRule) -> tuple[LabelRule, dict[str, str]]:
    """One manifest's rule, as each may call its label otherwise, and the tasks of its attributes."""
    if rule.ignore_labels:
        return rule, {}
    from_jobs = list(dict.fromkeys(chain.from_iterable(map(gt.job_attributes, seen))))
    if rule.chosen:
        offered = {*from_jobs, *rule.masks.attributes}
        if from_jobs and offered.isdisjoint(rule.chosen) and not any(map(rule.attributes, seen)):
            raise _no_such_attribute(file, rule.chosen, seen)
    else:
        known = from_jobs or gt.hand_made_attributes(seen)
        rule = replace(rule, known=tuple(known[:20]), tags=rule.tags or (len(known) > 1 and gt.are_tags(seen)))
    attributes = list(map(rule.attributes, seen))
    if not rule.tags and any(len(names) > 1 for names in attributes):
        raise gt.several_labels(file.url, rule.known)
    return rule, {name: gt.task_of(line, name) for line, names in zip(seen, attributes) for name in names}


def _no_such_attribute(file: InputFile, names: Sequence[str], seen: list[Line]) -> UsageError:
    keys = [key for key in dict.fromkeys(chain.from_iterable(seen)) if key != SOURCE and not key.endswith(METADATA)]
    return UsageError(
        f"{file.url}: no line has the attribute {' or '.join(names)}. "
        f"It has: {', '.join(keys[:20]) or 'only ' + SOURCE}.\n"
        "Where manifests name the label differently, give all the names: --label A,B."
    )
