"""Reading the decision log."""

from plugward.host._model.records import DecisionRecord, decode_entry
from plugward.host._storage.reader import Reader


async def logged_as(reader: Reader, decision_id: str) -> list[DecisionRecord]:
    """Its records in the store. After a commit with an unknown outcome there can be two."""
    entries = await reader.ask(lambda store: store.find_log([decision_id]))
    return [item for item in map(decode_entry, entries) if isinstance(item, DecisionRecord)]
