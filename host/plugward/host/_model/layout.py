"""Format version 2: which record lives under which key. All values are JSON.

Renaming a prefix or a field here changes the stored format, and needs a migration. Adding a field
does not, since workers keep those that they do not know. Keys under `server/` belong to the HTTP
server.
"""

import hashlib
import logging
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from plugward.sdk import StoreError
from plugward.sdk.text import visible
from plugward.stores import Record

T = TypeVar("T")

SESSIONS = "session/"  # + session key: Session. Only `_state.sessions` uses this.
LARGE = "large/"  # + session uid/digest of a Place: a value too large for the session's record
CHILDREN = "children/"  # + digest of a session key/its child's key: marks the child
CALLERS = "callers/"  # + session uid/digest of a principal: the session's key
INJECTIONS = "injections/"  # + session key: a list of Injection
APPROVALS = "approval/"  # + approval id: the approval, redacted
PENDING = "pending/"  # + approval id: the whole approval, until it is answered or expires
EDITS = "edit/"  # + approval id: Edit, until the call has run or can no longer
GRANTS = "grant/"  # + approval id: Expiring, which marks a standing grant that may be live
ANSWERED = "answered"  # rewritten whenever an approval stops waiting
OPERATORS = "operator/"  # + digest of a token: Operator
OPERATOR_NAMES = "operator-name/"  # + digest of a name: the digest of that person's token
REPORTS = "report/"  # + decision id: marks that its after-hooks' effects are committed
MEMOS = "memo/"  # + decision id: Memos
PURGES = "purge/"  # + a prefix: marks that the records under it are still to be deleted
KEYED = "keyed/"  # + owner/namespace/key: KeyedEntry
SCOPED = "scoped/"  # + a session's token/owner/namespace/key: KeyedEntry
WORKERS = "worker/"  # + host id: Worker
RELOAD_ORDER = "reload-order"  # Order
HALTS = "halts"  # a list of Halt. Every check reads it, in the same trip as its session.
AUDIT = "audit/"  # + an id, spelt so that the newest is first: AuditEntry
RECEIPTS = "receipt/"  # + session key: what was last restored from elsewhere; outlives a delete
JOBS = "job/"  # + job id: Job
QUEUES = "queue/"  # + plugin id/job name: Queue
DUE = "due/"  # + plugin id/job name/time/job id: marks a job that has not failed for good
JOB_KEYS = "job-key/"  # + plugin id/job name/digest of a key: the id of the latest job with it
TICKS = "tick/"  # + plugin id/job name: the time of a schedule's last tick
SUBSCRIPTIONS = "subscriptions"  # each Subscription, by plugin id/job name
FEATURES = "features"  # Features
ERASED = "erased/"  # + digest of a session key: stands in for its receipt after an erasure
ERASING = "erasing/"  # + digest of a subject/session uid: Trace, until the erasure has succeeded
DOOMED = "doomed/"  # + session uid: marks the same, for a report that comes meanwhile
LAST_ERASURE = "last-erasure"  # its time
CALLS_LOST = "calls-lost"  # TRIMMED as format 1 left it, or null: its pruning told no session
CHILDREN_LISTED = "children-listed"  # marks that CHILDREN has the sessions from format 1 as well
TRIMMED = "trimmed"  # the time of the latest decision that was pruned from the log
PRUNED = "pruned"  # the decision id up to which marks in REPORTS may be gone


Place = tuple[str, ...]
"""A place in a session: `("state", owner, namespace)`, `("slots", key)` or `("fields",)`."""


Memos = dict[str, Raw]
"""What policies noted for their after-hooks, by owner."""


class Features(Struct):
    required: list[str] = []
    """What a worker must understand to use the store. A later release adds to it."""


class Value(Struct, array_like=True, omit_defaults=True):
    """One piece of plugin state."""

    version: int
    json: Raw
    edited: bool = False
    """For keyed state: whether it was ever written outside a check."""


class KeyedEntry(Value):
    written_at: float | None = None
    """In epoch seconds. Set only if the state has a `ttl`."""


class Expiring(Struct):
    expires_at: datetime


class Edit(Expiring):
    """An approver's params, whole."""

    given: Raw
    shown: Raw
    """What the votes are for. That differs from `given` if the hooks rewrite it."""


class Pause(Struct, kw_only=True, omit_defaults=True):
    """An allowed call that stopped halfway, with what is needed to give its decision back."""

    call: str
    """The digest of the call."""
    expires_at: datetime
    charged: list[str]
    """The names of the policies whose effects committed with the decision."""
    decision_id: str
    awaited: str | None = None
    """The approval of the call inside it."""
    approval_id: str | None = None
    grant_id: str | None = None
    plugin_id: str | None = None
    policy_id: str | None = None
    root_session_id: str | None = None
    shadow_objections: tuple[str, ...] = ()


class Session(Struct, kw_only=True, omit_defaults=True):
    """A session with its plugin state, so that one read usually gives a check its snapshot."""

    uid: str
    """Lasts from creation to deletion, while `session_id` changes at each reset."""
    session_id: str
    updated_at: datetime
    active_at: datetime | None = None
    """The latest activity that neither `updated_at`, the transcript nor the log shows."""
    kind: str = "interactive"
    parent: str | None = None
    state: dict[str, dict[str, Value]] = {}
    """By owner, then by namespace."""
    slots: dict[str, Raw] = {}
    slot_keys: dict[str, dict[str, str]] = {}
    fields: dict[str, Raw] = {}
    asked: bool = False
    """Whether an approval was ever opened. If not, a check need not look for one."""
    pending: dict[str, datetime] = {}
    """The open approvals, and when each expires."""
    edits: dict[str, datetime] = {}
    """Likewise those with an Edit. If there is none, a check need not look for one."""
    grants: dict[str, datetime] = {}
    """Likewise those with a standing grant."""
    paused: list[Pause] = []
    edited: str | None = None
    """What first wrote its state outside a check, which a replay cannot reproduce."""
    scopes: dict[str, str] = {}
    """By owner: the token under which its keyed state with `scope="session"` is kept."""
    apart: list[Place] = []
    """The places that hold only a stand-in, because their values are kept under LARGE."""


class TranscriptHead(Struct):
    count: int = 0
    session_id: str = ""
    earlier: int = 0
    """How many messages came before the first one of `session_id`."""
    appended_at: datetime | None = None
    """By the host's clock, unlike a message's own timestamp."""
    sifted: int = 0
    """How many messages have been looked at for OwnerWords."""
    words: str = ""
    """A digest of OwnerWords, by which a host knows that it has read them before."""


class OwnerWords(Struct):
    session_id: str
    texts: list[str]


class Trace(Struct):
    """What is remembered of a session that is gone, so that an erasure can still find it."""

    key: str
    parent: str | None = None


class SeenAttrs(Struct):
    """What is remembered of the attrs of a session's pruned calls, for the same purpose."""

    key: str
    values: dict[str, list[str]] = {}
    """By an attribute's path, the digests of its values."""


def digest(*names: str) -> str:
    """Stands for names in a key, where they would be too long or should not be readable."""
    return hashlib.sha256("\0".join(names).encode()).hexdigest()[:32]


def owner_of(plugin_id: str, *, shadow: bool) -> str:
    """The name under which a plugin's state is kept. No plugin id starts with a tilde."""
    return f"~{plugin_id}" if shadow else plugin_id


def both_owners(plugin_id: str) -> list[str]:
    return [owner_of(plugin_id, shadow=shadow) for shadow in (False, True)]


def plugin_of(owner: str) -> str:
    return owner.removeprefix("~")


def is_shadow(owner: str) -> bool:
    return owner.startswith("~")


def keyed_root(owner: str) -> str:
    return f"{KEYED}{owner}/"


def keyed_namespace(owner: str, namespace: str) -> str:
    """The start of a namespace's keys, and itself the key of a marker.

    Every insert rewrites the marker and every scan in a transaction reads it, so that a scan
    conflicts with a key that appears meanwhile.
    """
    return keyed_root(owner) + quote(namespace, safe="")


def scoped_root(token: str) -> str:
    return f"{SCOPED}{token}/"


def callers_root(uid: str) -> str:
    """The prefix of a session's callers, and once it is deleted the key of its Trace."""
    return f"{CALLERS}{uid}/"


def seen_attrs(uid: str) -> str:
    return f"{callers_root(uid)}attrs"


def transcript_root(session: Session) -> str:
    """The key of the TranscriptHead, and the prefix of the messages."""
    return f"transcript/{session.uid}/"


def message_key(session: Session, seq: int) -> str:
    return f"{transcript_root(session)}{seq:012d}"


def owner_words_key(session: Session) -> str:
    """It sorts before the messages, so that a scan of those passes it."""
    return f"{transcript_root(session)}-owner"


def appended_key(session: Session, idempotency_key: str) -> str:
    """Holds the `seq` of the message with that key. It too sorts before the messages."""
    digest = hashlib.sha256(idempotency_key.encode()).hexdigest()[:32]
    return f"{transcript_root(session)}-once/{digest}"


def source_root(session: Session) -> str:
    """The key of an importer's notes, and the prefix of its events and their marks."""
    return f"source/{session.uid}/"


def all_tickets(uid: str) -> str:
    return f"ticket/{uid}/"


def ticket_root(session: Session) -> str:
    """Followed by the digest of a call, the key of the id of that call's latest approval."""
    return f"{all_tickets(session.uid)}{quote(session.session_id, safe='')}/"


encode = msgspec.json.Encoder().encode


# Making one for a union takes longer than decoding a record does.
_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


def decode(key: str, data: bytes, type: type[T]) -> T:
    try:
        decoded: T = _decoder(type).decode(data)
        return decoded
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        message = f"the stored record {key!r} is damaged ({error}); restore a backup"
        raise StoreError(message, code="store_damaged") from None


def decode_sound(page: Mapping[str, Record], type: type[T]) -> dict[str, T]:
    """For a pass over many records, which one damaged record must not stop. That one is logged."""
    sound = {}
    for key, record in page.items():
        try:
            sound[key] = decode(key, record.value, type)
        except StoreError as error:
            logging.getLogger("plugward").warning("passed over a record: %s", visible(str(error)))
    return sound


def plain(json: Raw) -> Any:
    return msgspec.json.decode(json)
