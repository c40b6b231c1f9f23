"""Redoing what after-hooks and operators did. Each function returns why it could not, if so.

A tool's result is not on record, so most after-hooks cannot run again. Their recorded effects are
right as long as the plugin is the same, and so is the state that they replace.
"""

from collections.abc import Sequence
from functools import partial

from msgspec import Raw
from msgspec.structs import replace

from plugward.host._gate.chain import Evaluation
from plugward.host._gate.report import ONLY_SETTLED, OVERTAKEN
from plugward.host._model import layout
from plugward.host._model.layout import Value
from plugward.host._model.records import Act, Change, Report, Step
from plugward.host._registry import Chain, Guard, LoadedPlugin
from plugward.host._state import edits
from plugward.host._state.context import PluginView
from plugward.host._state.declared import Extension, Keyed
from plugward.host._state.family import Family
from plugward.sdk import Effect, Outcome


def with_state(chain: Chain) -> list[Guard]:
    """The after-hooks that could change a later decision."""
    enforcing = (guard for guard in chain.after.guards if not guard.plugin.shadow)
    return [guard for guard in enforcing if guard.plugin.extensions or guard.plugin.keyed]


async def of_report(evaluation: Evaluation, guards: Sequence[Guard], report: Report) -> str | None:
    recorded = {(step.plugin_id, step.plugin_version, step.id): step for step in report.steps}
    family, doubt = evaluation.family, None
    memos = await family.draft.get(layout.MEMOS + evaluation.ids.decision_id, layout.Memos) or {}
    for guard in guards:
        plugin = guard.plugin
        if guard.replayable:
            memo = layout.plain(memos[plugin.owner]) if plugin.owner in memos else None
            outcome = replace(_outcome(report), memo=memo)
            await evaluation.run(guard, partial(_propose, evaluation), outcome)
        elif step := recorded.get((plugin.id, plugin.version, guard.id)):
            view = evaluation.views.setdefault(plugin.id, PluginView(plugin, family, report.at))
            for change in step.effects:
                if change.job or _was_dropped(plugin.state_of(change), report, memos):
                    continue
                if problem := await _redo(view, plugin, change):
                    doubt = doubt or f"what the after-hook {guard.name} wrote {problem}"
        else:
            doubt = doubt or f"the after-hook {guard.name} cannot run: results are not recorded"
    for view in evaluation.views.values():
        for target in [target for target in view.changes if _was_dropped(target[0], report, memos)]:
            del view.changes[target]
        await view.commit()
    return doubt


def _was_dropped(state: Extension | Keyed | None, report: Report, memos: layout.Memos) -> bool:
    """A call that a reset overtook only settles its memos with its root, though that lives on."""
    if state is None or report.dropped not in (OVERTAKEN, ONLY_SETTLED):
        return False
    if report.dropped == ONLY_SETTLED and state.owner in memos:
        return False
    return state.scope == "session" if isinstance(state, Keyed) else state.inherit


async def of_act(family: Family, plugin: LoadedPlugin, act: Act) -> str | None:
    what = f"the action {plugin.id}/{act.action}" if act.action else f"a patch of {plugin.id}"
    if plugin.version != act.plugin_version:
        return f"{what} was made under another version of the plugin"
    view = PluginView(plugin, family, act.at)
    problem = await _redo(view, plugin, act.change, on_any_state=act.action is None)
    await view.commit()
    return problem and f"what {what} wrote {problem}"


async def _redo(
    view: PluginView, plugin: LoadedPlugin, change: Change, *, on_any_state: bool = False
) -> str | None:
    if (state := plugin.state_of(change)) is None:
        return None
    if change.partial:
        return "was redacted or cut"
    before = edits.checksum(await view.stored(state, change.key))
    value = None if change.unset else Value(state.version, Raw(layout.encode(change.value)))
    view.changes[state, change.key or ""] = value
    fits = on_any_state or change.unset or before == change.replaces
    return None if fits else "rested on other state than the replay has"


async def _propose(evaluation: Evaluation, guard: Guard, step: Step, verdict: object) -> None:
    parts = verdict if isinstance(verdict, list | tuple) else [verdict]
    await evaluation.propose(guard, step, [part for part in parts if isinstance(part, Effect)])


def _outcome(report: Report) -> Outcome:
    error = (report.error or "") if report.status == "error" else report.error
    return Outcome(report.usage, error, report.status != "not_run", report.status == "cancelled")
