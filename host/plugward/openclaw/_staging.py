"""Writing a set of files so that none is ever half there, and none is replaced unasked."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from plugward.sdk import UsageError


class Staging:
    """Drafts grow in a private folder inside the target, and move into place at the end.

    Every method but `name` blocks.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._drafts: Path | None = None
        self._names: dict[str, str] = {}

    def open(self) -> None:
        self.root = self.root.expanduser()
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._drafts = Path(tempfile.mkdtemp(prefix=".plugward-export-", dir=self.root))

    def close(self) -> None:
        if self._drafts is not None:
            shutil.rmtree(self._drafts, ignore_errors=True)

    def append(self, draft: str, text: str) -> None:
        with open(self._path(draft), "ab", opener=_private) as file:
            file.write(text.encode())

    def rewrite(self, draft: str, change: Callable[[Iterator[str]], Iterator[str]]) -> None:
        """`change` takes lines, and gives lines without their ends."""
        path, new = self._path(draft), self._path(f"{draft}.new")
        with path.open("rb") as source, open(new, "wb", opener=_private) as target:
            target.writelines(f"{line}\n".encode() for line in change(map(bytes.decode, source)))
        new.replace(path)

    def name(self, draft: str, name: str) -> None:
        """Files move in the order of their naming, so name an index after what it lists."""
        self._names[draft] = name

    def publish(self, force: bool) -> tuple[int, int]:
        """How many files were written, and how many were there already with the same content."""
        moves, clashes = {}, []
        for draft, name in self._names.items():
            source, target = self._path(draft), self.root / name
            if not target.parent.resolve().is_relative_to(self.root.resolve()):
                message = f"{target.parent} leads out of {self.root} through a link"
                raise UsageError(message, code="unwritable_file")
            if target.is_file() and filecmp.cmp(source, target, shallow=False):
                continue
            if os.path.lexists(target):
                clashes.append(target)
            moves[source] = target
        if clashes and not force:
            more = f" and {len(clashes) - 1:,} more" if len(clashes) > 1 else ""
            raise UsageError(
                f"the export would replace {clashes[0]}{more}, so nothing was written;"
                " choose another folder, or use --force",
                code="file_exists",
            )
        for source, target in moves.items():
            with source.open("rb+") as file:
                os.fsync(file.fileno())
            for folder in reversed(target.relative_to(self.root).parents[:-1]):
                with suppress(FileExistsError):
                    (self.root / folder).mkdir(mode=0o700)
            source.replace(target)
        return len(moves), len(self._names) - len(moves)

    def _path(self, draft: str) -> Path:
        assert self._drafts is not None
        return self._drafts / draft


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
