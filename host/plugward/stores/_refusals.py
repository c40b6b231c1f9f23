"""Why a durable store is not opened or used, in the same words for each kind."""

from plugward.sdk import NotFoundError, StoreError
from plugward.stores._protocol import FORMAT_VERSION

COPY_MARK = "unfinished-copy"
"""The key of a record that a copy writes first, and deletes once it has verified the rest."""


def no_store(store: object) -> NotFoundError:
    return NotFoundError(f"there is no store at {store}", code="unknown_store")


def inherited(store: object) -> StoreError:
    return StoreError(f"the store {store} was opened before this process was forked; open it again")


def too_new(store: object, version: int) -> StoreError:
    return StoreError(
        f"the store {store} has format {version}, from a newer Plugward, and this one reads"
        f" up to {FORMAT_VERSION}; upgrade Plugward",
        code="store_too_new",
    )


def unfinished_copy(store: object, remedy: str) -> StoreError:
    return StoreError(
        f"the store {store} holds a copy that has not finished; if it is no longer running,"
        f" {remedy} and copy again",
        code="store_damaged",
    )


def not_upgraded(store: object) -> StoreError:
    return StoreError(f"the store {store} has format 1, and was opened only to be read")
