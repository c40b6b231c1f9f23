"""Give the agent a notepad for each session, which an operator can read and clear."""

from typing import Annotated

from msgspec import Meta, Struct

from plugward.sdk import ActionContext, PluginApi, ToolContext, plugin

KEPT = 50


class Note(Struct):
    """The type of a tool's params gives its schema, and checks what the model sends."""

    text: Annotated[str, Meta(min_length=1, max_length=500, description="What to remember")]


class Clear(Struct):
    keep: Annotated[int, Meta(ge=0, description="How many of the latest notes to keep")] = 0


@plugin("tool-and-action", version="0.1.0")
def register(api: PluginApi[None]) -> None:
    # The slot shows the notes on the session's entry, for a UI.
    notes = api.session_extension(
        "notes", list[str], description="The agent's notes", default=[], slot_key="notes"
    )

    # The agent calls a tool, through the gate.
    @api.tool("take_note", description="Remember something for the rest of this session")
    async def take_note(note: Note, ctx: ToolContext) -> list[str]:
        return await notes.update(ctx.session_key, lambda old: [*old, note.text][-KEPT:])

    # An operator calls an action, past the gate.
    @api.session_action("clear", description="Remove the older notes")
    async def clear(params: Clear, ctx: ActionContext) -> list[str]:
        return await notes.update(
            ctx.session_key, lambda old: old[max(len(old) - params.keep, 0) :]
        )
