"""The `Store` protocol, sentence by sentence, as tests that a store's author inherits."""

from plugward.testing._stores.faults import StoreFaultConformance
from plugward.testing._stores.log import LogTests
from plugward.testing._stores.races import RaceTests
from plugward.testing._stores.records import RecordTests

__all__ = ["StoreConformance", "StoreFaultConformance"]


class StoreConformance(RecordTests, LogTests, RaceTests):
    """Subclass this as `TestSomething`, and give it a `new_store` fixture.

    `new_store` is a function that returns an unopened `Store`. Within one test, every store that
    it returns stands for the same database, which is empty at first.
    """
