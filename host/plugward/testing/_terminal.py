"""A terminal for a plugin's commands that keeps what they show."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from plugward.sdk import UsageError


class Terminal:
    """A `CommandContext`. With `answers` it is interactive, and gives them to prompts in order."""

    def __init__(self, *, json: bool = False, answers: Iterable[str | bool] | None = None) -> None:
        self.json = json
        self.interactive = answers is not None
        self.lines: list[str] = []
        self.tables: list[list[dict[str, object]]] = []
        self.warnings: list[str] = []
        self.prompts: list[str] = []
        self.failed = False
        self._answers = deque(answers or ())

    def print(self, line: str = "") -> None:
        if not self.json:
            self.lines.append(line)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if not self.json:
            self.tables.append([dict(zip(columns, row, strict=True)) for row in rows])

    def warn(self, line: str) -> None:
        self.warnings.append(line)

    def fail(self) -> None:
        self.failed = True

    @contextmanager
    def progress(self, label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        yield lambda steps: None

    async def ask_secret(self, prompt: str) -> str:
        if not self.interactive:
            raise UsageError(f"there is no terminal at which to ask for {prompt}")
        return str(self._answer(prompt, str))

    async def confirm(self, prompt: str) -> bool:
        return self.interactive and bool(self._answer(prompt, bool))

    def _answer(self, prompt: str, kind: type) -> str | bool:
        __tracebackhide__ = True
        self.prompts.append(prompt)
        if not self._answers or not isinstance(self._answers[0], kind):
            raise AssertionError(f"the prompt {prompt!r} needs a {kind.__name__} next in `answers`")
        return self._answers.popleft()
