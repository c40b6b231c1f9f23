"""Which messages are the owner's, or the agent's answer to the owner."""

from typing import NamedTuple

from plugward.plugins.memory._records import Tombstone
from plugward.sdk import Message


class Ruling(NamedTuple):
    refusal: str | None
    owner_turn: str | None
    """The `session_id` in which a turn of the owner's is open after this message."""


def rule(message: Message, owner_turn: str | None) -> Ruling:
    """Every user message opens a turn, unless it says otherwise. A reset closes the turn."""
    provenance = message.provenance or {}
    if provenance.get("kind") == "internal_system" and (
        message.role == "assistant" or provenance.get("within_turn") is True
    ):
        return Ruling("internal_system", owner_turn)  # such as an API's error, or a skill's text
    if message.role == "assistant":
        if owner_turn != message.session_id:
            return Ruling("untrusted_turn", None)
        return Ruling("tainted" if provenance.get("tainted") else None, owner_turn)
    if message.role != "user" or _is_tool_output(message):
        return Ruling("other_role", owner_turn)
    if provenance.get("kind") in ("internal_system", "inter_session"):
        return Ruling(provenance["kind"], None)
    if not message.owner:
        return Ruling("not_owner", None)
    if provenance.get("tainted"):
        return Ruling("tainted", None)
    return Ruling(None, message.session_id)


def _is_tool_output(message: Message) -> bool:
    """Some model APIs deliver it under the role `user`, and an embedder may pass that on."""
    return message.owner and any(block.get("type") == "tool_result" for block in message.blocks)


def is_forgotten(message: Message, transcript: str, tombstone: Tombstone) -> bool:
    return (
        message.session_id == tombstone.session_id
        or (transcript == tombstone.transcript and message.seq <= tombstone.seq)
        or message.timestamp <= tombstone.at  # the session may be deleted and imported again
    )
