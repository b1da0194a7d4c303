"""`shardwright verify`: the command, and what it prints."""

from click import argument, command, option

from shardwright.pipelines.cli.options import json_option, workers_option
from shardwright.pipelines.terminal import printable, size_text
from shardwright.storage import paths


@command()
@argument("out")
@option("--group-by", metavar="FIELD", help="Check that no group is in two splits. Default: as built.")
@workers_option
@json_option
def verify(out: str, group_by: str | None, workers: int | None, as_json: bool) -> None:
    """Reread every shard of a build against its index and checksums, and look for leaks between splits."""
    verify_and_print(out, workers, as_json=as_json, group_by=group_by)


def verify_and_print(
    out: str, workers: int | None = None, *, as_json: bool = False, group_by: str | None = None
) -> None:
    """Print the verdict on a build. Raises DataError if anything is wrong with it."""
    import msgspec

    from shardwright.pipelines import api

    verdict = api.verify(out, workers=workers, group_by=group_by, progress=True)
    if as_json:
        print(msgspec.json.encode(verdict).decode())
    elif verdict.ok:
        amounts = f"{verdict.samples:,} samples and {verdict.files:,} files ({size_text(verdict.bytes)})"
        print(printable(f"Verified {verdict.out}: {amounts} match the index and their checksums."))
    else:
        lines = (f"{paths.join(verdict.out, problem.file)} {problem.cause}." for problem in verdict.problems)
        print("\n".join(map(printable, lines)), flush=True)
    verdict.check()
