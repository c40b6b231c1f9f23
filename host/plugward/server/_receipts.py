"""Receipts: an allowed decision, signed, so that a report can neither invent one nor alter it.

The decision's record would not do as proof: it is redacted, and may still be in another worker's
buffer. Nor would a signature beside the decision's JSON, which clients round and reorder.
"""

import base64
import hmac
import secrets
from contextlib import suppress

import anyio
import msgspec

from plugward.host import Decision
from plugward.sdk import StoreError, UsageError
from plugward.stores import ABSENT, Batch, Conflict, Store

_RECORD = "server/receipt_key"
_VERSION = "1"
_PATIENCE = 10.0


class Receipts:
    def __init__(self, key: bytes) -> None:
        self._key = key

    @classmethod
    async def of(cls, store: Store) -> "Receipts":
        """The key lives in the store, so every worker has the same one, also after a restart."""
        with anyio.move_on_after(_PATIENCE):
            while (record := (await store.read([_RECORD])).get(_RECORD)) is None:
                await _offer_key(store)
            with suppress(ValueError):
                if key := bytes.fromhex(msgspec.json.decode(record.value, type=str)):
                    return cls(key)
            message = f"the stored record {_RECORD!r} is damaged; restore a backup"
            raise StoreError(message, code="store_damaged")
        raise StoreError("the store did not answer in time; try again")

    def issue(self, decision: Decision) -> str:
        content = f"{_VERSION}.{base64.urlsafe_b64encode(msgspec.json.encode(decision)).decode()}"
        return f"{content}.{self._sign(content)}"

    def redeem(self, receipt: str) -> Decision:
        content, _, signature = receipt.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._sign(content).encode()):
            message = "this is not a receipt from a check on this store; send it back unchanged"
            raise UsageError(message, code="invalid_receipt")
        return Decision.from_json(base64.urlsafe_b64decode(content.partition(".")[2]))

    def _sign(self, content: str) -> str:
        return hmac.digest(self._key, content.encode(), "sha256").hex()


async def _offer_key(store: Store) -> None:
    """Store a new key, unless another worker was first."""
    key = msgspec.json.encode(secrets.token_hex(32))
    revision = 1 + secrets.randbits(62)
    try:
        await store.commit(
            Batch(revision=revision, expect={_RECORD: ABSENT}, writes={_RECORD: key})
        )
    except Conflict:
        pass
    except StoreError as error:
        if error.code not in ("busy", "commit_unknown"):
            raise
        await anyio.sleep(0.01)
