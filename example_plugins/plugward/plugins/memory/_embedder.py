"""The way to the `recall` extra, whose imports and work all stay off the event loop."""

import math
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread

from plugward.plugins.memory._index import Index
from plugward.plugins.memory._search import Meaning
from plugward.plugins.memory._terms import MAX_QUERY_LENGTH
from plugward.plugins.memory._workspace import Workspace
from plugward.sdk import MissingExtraError

if TYPE_CHECKING:
    from plugward.plugins.memory._vectors import Vectors

_NEEDS = ("huggingface_hub", "numpy", "onnxruntime", "tokenizers")
_STEP = 100  # passages for each commit: the most that a kill wastes, or a cancellation waits for


class Embedder:
    """One for the plugin. The model is loaded at its first use."""

    def __init__(self, source: str | Path) -> None:
        if not all(map(find_spec, _NEEDS)):
            raise MissingExtraError.of("recall", "the setting `embedding_model`")
        self._source = source
        self._vectors: Vectors | None = None
        self._loading = threading.Lock()
        self._turn = anyio.Lock()  # so that backlogs take one core, and none is embedded twice

    async def load(self) -> "Vectors":
        return self._vectors or await to_thread.run_sync(self._load)

    async def meaning(self, query: str) -> Meaning:
        return await to_thread.run_sync((await self.load()).query, query[:MAX_QUERY_LENGTH])

    async def catch_up(
        self,
        workspace: Workspace,
        index: Index,
        advance: Callable[[int], None],
        most: float = math.inf,
    ) -> None:
        """Embed what the index has no vector for. It needs none of the workspace's locks."""
        vectors = await self.load()
        while most > 0 and not await workspace.call(vectors.is_complete, index):
            async with self._turn:
                embedded = await workspace.call(vectors.extend, index, _STEP)
            advance(embedded)
            most -= embedded

    def _load(self) -> "Vectors":
        from plugward.plugins.memory._model import load
        from plugward.plugins.memory._vectors import Vectors

        with self._loading:
            self._vectors = self._vectors or Vectors(load(self._source))
        return self._vectors
