"""The plugins' part of an erasure: their keyed state, and whatever they keep elsewhere."""

from collections import Counter

from plugward.host._base.callback import Fault
from plugward.host._model import layout
from plugward.host._registry import Generation
from plugward.host._sessions.cleanup import CleanupFailure
from plugward.host._state import keyed
from plugward.host._state.keeper import Keeper
from plugward.host._storage import purge
from plugward.host._storage.reader import Reader
from plugward.sdk import Subject


async def remove_keys(
    keeper: Keeper, generation: Generation, subject: Subject, *, dry_run: bool
) -> Counter[str]:
    """Remove the subject's keys by `keyed_by`, those kept in shadow mode as well."""
    names = {
        "principal": [subject.principal] if subject.principal else [],
        "session": [*subject.session_keys],
        # Of several attributes, each alone is other callers' too.
        "attrs": [f"{k}={v}" for k, v in subject.attrs.items() if len(subject.attrs) == 1],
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
    owners = await keyed.owners(reader)
    return sorted(
        {layout.plugin_of(owner) for owner in owners if not _can_erase(generation, owner)}
    )


def _can_erase(generation: Generation, owner: str) -> bool:
    if (plugin := generation.plugins.get(layout.plugin_of(owner))) is None:
        return False
    if plugin.erasers and owner == plugin.owner:  # they do not reach what it kept as a shadow
        return True
    declared = [state.keyed_by for state in plugin.keyed.values() if state.scope == "global"]
    return bool(declared) and all(declared)
