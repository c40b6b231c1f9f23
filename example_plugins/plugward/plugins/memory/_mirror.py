"""Bringing the index and the files into line with the store.

They are written after the commit, from the store alone. So the same code repairs them after a
crash and builds them on another machine.
"""

from collections.abc import Awaitable, Callable, Sequence
from datetime import date
from typing import NamedTuple, TypeVar

from plugward.plugins.memory import _diary, _promotion, _search
from plugward.plugins.memory._agents import slug
from plugward.plugins.memory._days import tally
from plugward.plugins.memory._diary import Block, Revision, Stamp
from plugward.plugins.memory._embedder import Embedder
from plugward.plugins.memory._index import Index, Mark
from plugward.plugins.memory._records import Head, Ledger
from plugward.plugins.memory._results import Day
from plugward.plugins.memory._search import Match
from plugward.plugins.memory._terms import query_words
from plugward.plugins.memory._text import digest
from plugward.plugins.memory._workspace import Workspace, WorkspaceError

T = TypeVar("T")
Advance = Callable[[int], None]

DIARY = "DREAMS.md"
MEMORY = "MEMORY.md"

_EMBEDDED_BY_A_SEARCH = 1000  # a larger backlog must not hold up one search for minutes


class Changes(NamedTuple):
    written: int = 0
    replaced: int = 0
    removed: int = 0
    demoted: int = 0


class Mirror:
    def __init__(self, ledger: Ledger, workspace: Workspace, embedder: Embedder | None) -> None:
        self._ledger, self._workspace, self._embedder = ledger, workspace, embedder
        self._index, self._agent = Index(workspace.index), slug(ledger.agent)

    async def search(self, query: str, limit: int) -> list[Match]:
        workspace, index, embedder = self._workspace, self._index, self._embedder

        async def attempt() -> list[Match]:
            await self._catch_up(lambda _: None)
            meaning = None
            if embedder and query_words(query):
                await embedder.catch_up(workspace, index, lambda _: None, _EMBEDDED_BY_A_SEARCH)
                meaning = await embedder.meaning(query)
            return await workspace.call(_search.search, index, query, limit, meaning)

        return await self._mending(attempt) if (await self._ledger.head()).serial else []

    async def sync(self, advance: Advance) -> Changes:
        """The caller holds the agent's lock."""
        workspace = self._workspace
        head, mark = await self._mending(lambda: self._catch_up(advance))
        since = None if await workspace.read(DIARY) is None else mark.diary
        if since == head.serial:
            return Changes()

        def keep(stamp: Stamp) -> bool:
            if stamp.id.startswith("rem-"):
                return stamp.id == _rem_id(head)  # a preview may quote what was removed since
            return since is not None

        changes = await self._revise(await self._blocks(head, since or 0), keep)
        if mark.diary is None:
            changes = changes._replace(demoted=await self._demote())
        await workspace.call(self._index.note_diary, head)
        return changes

    async def embed(self, embedder: Embedder, advance: Advance) -> None:
        async def attempt() -> None:
            await self._catch_up(lambda _: None)
            await embedder.catch_up(self._workspace, self._index, advance)

        await self._mending(attempt)

    async def rebuild(self, advance: Advance) -> tuple[Changes, int]:
        """Returns the size of the index as well."""
        call, index = self._workspace.call, self._index

        async def empty() -> None:
            await call(index.empty, await call(index.mark), await self._ledger.head(), True)

        await self._mending(empty)
        return await self.sync(advance), await call(index.size)

    async def drop_if_stale(self) -> None:
        """Call it before a removal.

        After a restore, the index can have counted one removal more than the store. The next one
        would then seem to be mirrored already.
        """
        call, index = self._workspace.call, self._index

        async def attempt() -> None:
            mark, head = await call(index.mark), await self._ledger.head()
            if mark is not None and not mark.leads_to(head):
                await call(index.empty, mark, head)

        await self._mending(attempt)

    async def may_hold_anything(self) -> bool:
        """Whether the workspace has something of this agent's, or a run may be about to write."""
        return await self._workspace.knows_agent() or bool(await self._stamps())

    async def reflected_days(self, head: Head) -> set[date]:
        return {stamp.day for stamp in await self._stamps() if stamp.id == _rem_id(head)}

    async def add_reflections(self, head: Head, bodies: dict[date, list[str]]) -> Changes:
        blocks = [Block(day, _rem_id(head), body) for day, body in bodies.items()]
        return await self._revise(blocks, lambda _: True)

    async def _stamps(self) -> list[Stamp]:
        lines = await self._workspace.read(DIARY) or []
        found = _diary.stamps(lines, self._agent)
        return await self._workspace.call(lambda: [stamp for _, stamp in found])

    async def _catch_up(self, advance: Advance) -> tuple[Head, Mark]:
        call, index = self._workspace.call, self._index
        await self._workspace.prepare()
        while True:
            mark = await call(index.mark)
            head = await self._ledger.head()  # after the mark, so that it is never the older
            if mark is None or not mark.leads_to(head):
                await call(index.empty, mark, head)
            elif mark.serial == head.serial:
                return head, mark
            else:
                page, serial = await self._ledger.passages(head, mark.serial)
                await call(index.extend, mark, page, serial)
                advance(len(page))

    async def _mending(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await attempt()
        except WorkspaceError as error:
            if error.code != "index_damaged":
                raise
        await self._workspace.call(self._index.discard)
        return await attempt()

    async def _blocks(self, head: Head, after: int) -> list[Block]:
        """One for each day of each batch."""
        batches: dict[int, dict[date, Day]] = {}
        while after < head.serial:
            page, after = await self._ledger.passages(head, after)
            for _, passage in page:
                tally(batches.setdefault(passage.batch, {}), passage)
        return [
            Block(day.day, str(batch), _diary.summary(day))
            for batch, days in batches.items()
            for day in days.values()
        ]

    async def _revise(self, blocks: Sequence[Block], keep: Callable[[Stamp], bool]) -> Changes:
        def change(lines: list[str]) -> tuple[list[str], Revision]:
            revision = _diary.revise(lines, self._agent, blocks, keep)
            return revision.lines, revision

        revision = await self._workspace.edit(DIARY, change)
        return Changes(revision.written, revision.replaced, revision.removed)

    async def _demote(self) -> int:
        """Take out of MEMORY.md what was promoted from sessions that are now forgotten."""
        root, tombstones = self._ledger.root, self._ledger.records.tombstones
        graves = {
            key.removeprefix(root): grave.serial async for key, grave in tombstones.items(root)
        }
        if not graves:
            return 0
        # Only what the store knows to have been said since is spared. The file may be ahead of the
        # store, as after a restore, so a high serial there proves nothing.
        spared = {
            (recall.passage.claim, recall.serial)
            async for _, recall in self._ledger.records.recalls.items(root)
            if recall.serial > graves.get(digest(recall.passage.session_key), recall.serial)
        }
        return await self._workspace.edit(
            MEMORY, lambda lines: _promotion.without(lines, graves, spared)
        )


def _rem_id(head: Head) -> str:
    return f"rem-{head.removals}"
