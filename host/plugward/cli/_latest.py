"""A listing of a record that only grows shows its latest entries, unless it is told otherwise."""

from typing import Annotated

import click

from plugward.cli import _output
from plugward.cli._parser import Option

_DEFAULT = 50

LimitOption = Annotated[
    int | None, Option(min=0, max=10_000, metavar="N", help=f"The latest N. Default: {_DEFAULT}.")
]
AllOption = Annotated[bool, Option("--all", help="Every match.")]


def how_many(limit: int | None, everything: bool) -> int | None:
    if everything and limit is not None:
        raise click.BadParameter("give either --limit or --all")
    return None if everything else _DEFAULT if limit is None else limit


def note_more(shown: int) -> None:
    _output.note(f"These are the latest {shown}. For more, use --limit or --all.")
