"""Writing to the terminal. Every text passes through `visible`, so none can act on the terminal."""

import io
import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Self, TextIO

import click
import msgspec

from plugward.sdk.text import visible

_COLOURS = {
    **dict.fromkeys(("allow", "ok", "granted"), "green"),
    **dict.fromkeys(("deny", "fail", "fault", "refused"), "red"),
    **dict.fromkeys(("pending", "warn", "ask"), "yellow"),
}
_SAMPLE_ROWS = 200
_WIDEST_COLUMN = 48
_QUIET_SECONDS = 0.5  # work that ends sooner shows no progress

_stdout: ContextVar[TextIO | None] = ContextVar("plugward_stdout", default=None)


def prepare_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def reserved() -> Iterator[None]:
    """Keep standard output for this module. What a plugin prints goes to standard error."""
    token = _stdout.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _stdout.reset(token)


def write(text: str) -> None:
    """Write text that is already safe, with no line end and no flush."""
    (_stdout.get() or sys.stdout).write(text)


def _echo(text: str) -> None:
    click.echo(text, file=_stdout.get())


def line(text: str = "") -> None:
    _echo(visible(text))


def note(text: str) -> None:
    click.echo(visible(text), err=True)


def error(message: str) -> None:
    for text in message.split("\n"):
        note(f"error: {text}")


def dump(value: object, *, compact: bool = False) -> None:
    """Write JSON. It is all ASCII, so that direction marks and C1 controls arrive escaped."""
    _echo(json.dumps(_plain(value), indent=None if compact else 2))


def brief(value: object, length: int = 0) -> str:
    """A JSON value on one line, cut to `length` if that is given."""
    text = json.dumps(_plain(value), ensure_ascii=False)
    return text[: length - 1] + "…" if 0 < length < len(text) else text


def when(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M:%SZ")


def _plain(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=str))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    with Table(columns, empty=empty) as output:
        for row in rows:
            output.add(*row)


class Table:
    """A table that streams: the first rows set the widths. No cell is cut or wrapped."""

    def __init__(self, columns: Sequence[str], *, empty: str = "") -> None:
        self._header = [column.upper() for column in columns]
        self._empty = empty
        self._rows: list[list[str]] = []
        self._widths: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self.flush()
        if not self._widths and self._empty and error_type is None:
            line(self._empty)

    def add(self, *cells: object) -> None:
        self._rows.append([visible("" if cell is None else str(cell)) for cell in cells])
        if len(self._rows) >= _SAMPLE_ROWS:
            self.flush()

    def flush(self) -> None:
        from rich.cells import cell_len

        rows, self._rows = self._rows, []
        if rows and not self._widths:
            rows.insert(0, self._header)
            columns = zip(*rows, strict=True)
            self._widths = [min(_WIDEST_COLUMN, max(map(cell_len, cells))) for cells in columns]
        for row in rows:
            cells = (
                self._styled(cell, row) + " " * (width - cell_len(cell))
                for cell, width in zip(row, self._widths, strict=True)
            )
            _echo("  ".join(cells).rstrip())

    def _styled(self, cell: str, row: list[str]) -> str:
        if row is self._header:
            return click.style(cell, bold=True)
        return click.style(cell, fg=_COLOURS[cell]) if cell in _COLOURS else cell


class JsonList:
    """Writes a JSON array one item at a time, so that memory stays flat."""

    def __init__(self) -> None:
        self._separator = "[\n"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:  # output that was cut short must not parse
            _echo("[]" if self._separator == "[\n" else "\n]")

    def add(self, item: object) -> None:
        write(self._separator + json.dumps(_plain(item)))
        self._separator = ",\n"


@contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield `advance(steps)`. A terminal gets a bar, and a log a line every few seconds."""
    done, due = 0, time.monotonic() + _QUIET_SECONDS
    bar: Any = None

    def advance(steps: int) -> None:
        nonlocal done, due, bar
        done += steps
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)
        elif time.monotonic() < due:
            return
        elif sys.stderr.isatty():
            bar = _start_bar(label, total, done)
        else:
            note(f"{label}: {min(done / total, 1):.0%}" if total else f"{label}: {done:,}")
            due = time.monotonic() + 5

    try:
        yield advance
    finally:
        if bar is not None:
            bar.stop()


def _start_bar(label: str, total: int | None, done: int) -> Any:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    bar = Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    bar.add_task(escape(visible(label)), total=total, completed=done)
    bar.start()
    return bar


class BriefLog(logging.Handler):
    """One line for each log record. Tracebacks are in the decision record, for `explain`."""

    def emit(self, record: logging.LogRecord) -> None:
        first, *rest = record.getMessage().strip().split("\n")
        note(f"warning: {first}" + (f" ({rest[-1].strip()})" if rest else ""))
