"""Finding a session's children."""

from functools import partial

from plugward.host._base.values import check_name
from plugward.host._model import layout
from plugward.host._state import sessions
from plugward.host._storage.draft import Draft
from plugward.host._storage.engine import Engine
from plugward.host._storage.reader import PAGE, Reader


async def keys_of(
    reader: Reader, parent: str, after: str | None = None, limit: int | None = None
) -> list[str]:
    """Call `complete_lists` first."""
    root = sessions.children_root(parent)
    page = await reader.collect(root, root + check_name(after or "", "after", blank=True), limit)
    return [key.removeprefix(root) for key in page]


async def complete_lists(engine: Engine) -> None:
    """Format 1 kept no list of children, so its sessions are added to theirs at first need."""
    if await engine.view().get(layout.CHILDREN_LISTED, bool):
        return
    count = 0
    async for page in sessions.pages(engine.reader):
        count, view = count + len(page), engine.view()
        entries = {key: sessions.children_root(s.parent) + key for key, s in page if s.parent}
        await view.load(entries.values())
        if missing := [key for key, entry in entries.items() if view.peek(entry) is None]:
            await engine.write(partial(_list, missing), list(map(sessions.store_key, missing)))
    if count > PAGE:  # to look through fewer each time is cheaper than a commit
        await engine.write(_note_done, ())


async def _list(keys: list[str], draft: Draft) -> None:
    for key in keys:
        if (session := await sessions.find(draft, key)) and session.parent:
            sessions.list_as_child(draft, key, session.parent)


async def _note_done(draft: Draft) -> None:
    draft.put(layout.CHILDREN_LISTED, True)
