"""Checking the options that follow `--`. Beam itself drops those it does not know, and logs those it does."""

import argparse
import difflib
import re
from collections.abc import Collection, Sequence
from typing import NoReturn

from apache_beam.options.pipeline_options import PipelineOptions

from shardwright.storage.errors import UsageError
from shardwright.storage.paths import redact
from shardwright.transforms.steps.options import FLAGS

_CREDENTIAL = re.compile(
    r"(?:secret|password|access_?key(?:_?id)?|session_?token|connection_?string)(?:=|\"|$)", re.IGNORECASE
)
_REFUSED = {
    **dict.fromkeys(("--runner", "--help", "-h"), "give it before the --."),
    "--streaming": "a build is a batch job.",
}


def _parser() -> argparse.ArgumentParser:
    def refuse(message: str) -> NoReturn:
        raise UsageError(f"Beam's {message}.")

    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    parsers[0].error = refuse  # type: ignore[method-assign]
    return parsers[0]


def flag_name(word: str) -> str:
    return word.partition("=")[0]


def known_flags() -> list[str]:
    """The flags of Beam's Python SDK. A job server may have more."""
    return list(_parser()._option_string_actions)


def check_flags(words: Sequence[str]) -> list[str]:
    """Refuse what no runner should get, and give the names of the options that Beam's Python side does not know."""
    name = "--"
    for word in words:
        name = flag_name(word) if word.startswith("-") else name
        if _CREDENTIAL.search(word) or redact(word) != word:
            raise UsageError(
                f"{name} holds a credential, and runners show and keep a job's options. "
                "Give the workers a role or a service account, or put the credential in their environment."
            )
        if name.startswith("--s3_"):
            raise UsageError(f"{name} has no effect on Shardwright. Set the AWS_* variables on the workers.")
        if name in _REFUSED:
            raise UsageError(f"{name}: {_REFUSED[name]}")
    unknown = _parser().parse_known_args(words)[1]
    for before, word in zip(["", *unknown], unknown):
        if not word.startswith("-") and (not before.startswith("-") or "=" in before):
            raise UsageError(f"{word}: only Beam's options may follow the --. Inputs go before it.")
    return [flag_name(word) for word in unknown if word.startswith("-")]


def refuse_unknown(names: Sequence[str], runner_flags: Collection[str] = ()) -> None:
    for name in names:
        if name not in runner_flags:
            raise UsageError(f"{name} is not an option of Beam or of this runner.{_hint(name, runner_flags)}")


def _hint(name: str, runner_flags: Collection[str]) -> str:
    if name in FLAGS:
        return " It is one of Shardwright's: give it before the --."
    close = difflib.get_close_matches(name, [*known_flags(), *runner_flags], n=1)
    return f" Did you mean {close[0]}?" if close else ""
