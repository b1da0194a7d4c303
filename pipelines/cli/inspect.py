"""The options of `shardwright inspect`."""

from typing import Any

from click import IntRange, argument, command, get_current_context, option
from click.core import ParameterSource as Source

from shardwright.pipelines.cli.options import json_option, reading_options
from shardwright.storage.errors import UsageError


@command()
@argument("locations", metavar="PATH...", nargs=-1, required=True)
@reading_options
@option("--samples", metavar="N", type=IntRange(0, 1000), default=5, help="How many of the first samples to list.")
@option("--all", "everything", is_flag=True, help="Read all of a large input, for exact counts.")
@option("--sheet", metavar="FILE.png", help="Draw a contact sheet, with labels and boxes.")
@option("--key", metavar="KEY", help="Show one sample of a build, by its key or its identity.")
@option("--save", "target", metavar="PATH", help="Save that sample's image and mask: a new file, or a folder.")
@json_option
def inspect(
    locations: tuple[str, ...], sheet: str | None, key: str | None, target: str | None, as_json: bool, **given: Any
) -> None:
    """Show what a build, an input or a single shard holds, or one sample of a build."""
    from shardwright.pipelines.inspection import one_sample
    from shardwright.pipelines.inspection.sheet import checked_target, save

    url = None if sheet is None else checked_target(sheet)
    if key is None and target is not None:
        raise UsageError("--save needs --key, to say which sample.")
    if key is None:
        _show_all(locations, url, as_json, **given)
    elif len(locations) > 1 or any(get_current_context().get_parameter_source(x) != Source.DEFAULT for x in given):
        raise UsageError("--key takes one build, and no options other than --save, --sheet and --json.")
    else:
        found = one_sample.find(locations[0], key)
        saved = [] if target is None else one_sample.save(found, target)
        print(one_sample.as_json(found, saved) if as_json else one_sample.as_text(found, saved))
        if url:
            save([one_sample.tile(found)], url)


def _show_all(
    locations: tuple[str, ...], sheet: str | None, as_json: bool, samples: int, everything: bool, **given: Any
) -> None:
    from shardwright.formats.inputs.base import ReadOptions
    from shardwright.pipelines.inspection import output
    from shardwright.pipelines.inspection.build import build_at, inspect_build
    from shardwright.pipelines.inspection.findings import Request
    from shardwright.pipelines.inspection.inputs import inspect_input
    from shardwright.pipelines.inspection.sheet import save
    from shardwright.transforms.steps.options import BuildOptions

    options, request = BuildOptions(**given).reading(), Request(samples, everything, for_sheet=sheet is not None)
    # With a reading option, the question is what a build would make of these files, even if they are one already.
    builds = {location: build_at(location) if options == ReadOptions() else None for location in locations}
    found = [inspect_build(folder, request) for folder in builds.values() if folder]
    if inputs := [location for location, folder in builds.items() if not folder]:
        found.append(inspect_input(inputs, options, request))
    print(*map(output.as_json if as_json else output.as_text, found), sep="\n" if as_json else "\n\n")
    if sheet:
        save([tile for findings in found for tile in findings.tiles], sheet)
    if failures := [findings.failure for findings in found if findings.failure]:
        raise failures[0]
