"""The plugins' part of an erasure: their keyed state, and whatever they keep elsewhere."""

from collections import Counter

from plugward.host._base.callback import Fault
from plugward.host._model import layout
from plugward.host._registry import Generation, LoadedPlugin
from plugward.host._sessions.cleanup import CleanupFailure
from plugward.host._state.keeper import Keeper
from plugward.host._storage import purge
from plugward.host._storage.reader import Reader
from plugward.sdk import Subject


async def remove_keys(
    keeper: Keeper, generation: Generation, subject: Subject, *, dry_run: bool
) -> Counter[str]:
    """The keys that are the subject's by `keyed_by`, also from when a plugin had its other mode."""
    names = {
        "principal": [subject.principal] if subject.principal else [],
        "session": [*subject.session_keys],
    }
    wanted = {
        f"{layout.keyed_namespace(owner, namespace)}/{name}": plugin.id
        for plugin in generation.plugins.values()
        for namespace, state in plugin.keyed.items()
        for name in names.get(state.keyed_by or "", ())
        for owner in layout.both_owners(plugin.id)
    }
    found = await keeper.engine.reader.read(wanted, keeper.engine.deadline()) if wanted else {}
    keys = [key for key in wanted if key in found]
    if not dry_run:
        await purge.delete(keeper.engine, keys)
    return Counter(wanted[key] for key in keys)


async def ask(
    keeper: Keeper, generation: Generation, subject: Subject
) -> tuple[Counter[str], list[CleanupFailure]]:
    counts, failures = Counter[str](), []
    for plugin in generation.plugins.values():
        for eraser in plugin.erasers:
            try:
                removed = await eraser.run(subject)
                counts[plugin.id] += removed if isinstance(removed, int) else 0
            except Fault as fault:
                keeper.diagnostics.warn(plugin.id, "its eraser", fault)
                failures.append(
                    CleanupFailure(plugin.id, "erase", keeper.diagnostics.describe(fault))
                )
    return counts, failures


async def unasked(reader: Reader, generation: Generation) -> list[str]:
    """The plugins with keyed state in which nobody has looked for the subject."""
    found, after = set[str](), ""
    while page := await reader.scan(layout.KEYED, after, 1):
        owner = next(iter(page)).split("/")[1]
        id = owner.removeprefix("~")
        if not _looks_after(generation.plugins.get(id), owner):
            found.add(id)
        after = layout.keyed_root(owner) + "\U0010ffff"  # past all its keys
    return sorted(found)


def _looks_after(plugin: LoadedPlugin | None, owner: str) -> bool:
    if plugin is None:
        return False
    declared = [state.keyed_by for state in plugin.keyed.values() if state.scope == "global"]
    if owner == plugin.owner:
        return bool(plugin.erasers) or any(declared)
    return bool(declared) and all(declared)  # an eraser reaches only the state of its present mode
