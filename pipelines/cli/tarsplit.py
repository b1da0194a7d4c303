"""The tarsplit command: tarproc's flags, shard names and cuts."""

from typing import Any

from click import IntRange, argument, command, option

_OUTPUT = "A prefix, which gains -000000.tar, or a pattern such as part-{shard:04d}.tar. Default: temp."
_PLACEHOLDERS = "It may hold {shard} {abspath} {basename} {dirname} {base} {ext}."


@command()
@argument("source", metavar="[INPUT]", default="-")
@option("--num-samples", "-n", metavar="N", default=1e5, help="Samples in a shard. Default: 100000.")
@option("--max-size", "-s", metavar="B", default=1e9, help="A shard ends at this many bytes. Default: 1e9.")
@option("--output", "-o", default="temp", help=f"{_OUTPUT} With a leading | it is a command that is fed the shard.")
@option("--open", "-O", "opener", help="A shell command that is fed each shard, with its name appended.")
@option("--compress", "-z", is_flag=True, help="Compress the shards with gzip.")
@option("--command", "-C", help=f"A shell command to run after each shard, which is then deleted. {_PLACEHOLDERS}")
@option("--nodelete", is_flag=True, help="Keep each shard after --command.")
@option("--start", metavar="N", type=IntRange(min=0), default=0, help="The number of the first shard.")
@option("--maxshards", metavar="N", type=IntRange(min=0), default=10**9, help="Stop after this many shards.")
@option("--verbose", "-v", is_flag=True, help="Print each sample's key.")
def tarsplit(source: str, output: str, opener: str | None, command: str | None, **given: Any) -> None:
    """Cut a WebDataset tar into shards, in order, as a stream.

    INPUT is a tar, plain or gzip: a path, file:, s3://, gs://, http(s):// or - for standard input. Braces expand, and
    a final #a,b picks samples a to b, counted from 0.
    """
    # Loaded here so that --help stays quick.
    from shardwright.pipelines.tarsplitting.destination import Destination
    from shardwright.pipelines.tarsplitting.shards import Cuts, write_shards
    from shardwright.pipelines.tarsplitting.source import Source

    inputs = Source.parse(source)
    cuts = Cuts(given["num_samples"], given["max_size"], given["start"], given["maxshards"])
    destination = Destination.parse(
        output, opener, given["compress"], command, delete=not given["nodelete"], source=inputs
    )
    write_shards(inputs, destination, cuts, verbose=given["verbose"])
