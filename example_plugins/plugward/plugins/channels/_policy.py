"""Whether a sandbox may send on a channel now. The model reads the reasons."""

from plugward.plugins.channels._catalogue import CATALOGUE, find_channel
from plugward.plugins.channels._operation import Storage
from plugward.plugins.channels._rows import Entry, Row
from plugward.sdk import Allow, Deny, PolicyContext, ToolCall, Verdict

_REFUSALS = {
    "paused": "{channel} is paused on the sandbox {sandbox}",
    "unconfigured": "{channel} is not configured on the sandbox {sandbox}",
    "unknown": "it is unknown whether the sandbox {sandbox} has {channel}",
    "disputed": "it is disputed whether {channel} is active on the sandbox {sandbox}",
}


class Policies:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    async def active_entry(self, call: ToolCall, ctx: PolicyContext, channel: str) -> Entry | Deny:
        if call.principal is None:
            return Deny(f"sending on {channel} needs a sandbox, and the call names no principal")
        row = await ctx.fetch(self._storage.rows, call.principal) or Row()
        if refusal := _REFUSALS.get(row.state(channel)):
            return Deny(refusal.format(channel=channel, sandbox=call.principal))
        return row.channels[channel]

    async def on_channel(self, channel: str, call: ToolCall, ctx: PolicyContext) -> Verdict:
        entry = await self.active_entry(call, ctx, channel)
        return entry if isinstance(entry, Deny) else await self._has_token(call, channel, entry)

    async def on_named_channel(self, param: str, call: ToolCall, ctx: PolicyContext) -> Verdict:
        if channel := find_channel(call.params.get(param)):
            return await self.on_channel(channel.name, call, ctx)
        return Deny(f"{param!r} must name one of the channels: {', '.join(CATALOGUE)}")

    async def on_telegram_chat(self, call: ToolCall, ctx: PolicyContext) -> Verdict:
        entry = await self.telegram_entry(call, ctx)
        return entry if isinstance(entry, Deny) else await self._has_token(call, "telegram", entry)

    async def telegram_entry(self, call: ToolCall, ctx: PolicyContext) -> Entry | Deny:
        entry = await self.active_entry(call, ctx, "telegram")
        if isinstance(entry, Deny) or not (allowed := entry.config.get("TELEGRAM_ALLOWED_IDS")):
            return entry
        if str(call.params.get("chat_id")).lower() in allowed.lower().split(","):
            return entry
        return Deny(f"that chat is not among those that the sandbox {call.principal} may write to")

    async def _has_token(self, call: ToolCall, channel: str, entry: Entry) -> Verdict:
        presence = await self._storage.vault().presence(entry)
        if presence == "present":
            return Allow()
        problem = "is missing" if presence == "absent" else "cannot be checked"
        return Deny(f"the {channel} credential of the sandbox {call.principal} {problem}")
