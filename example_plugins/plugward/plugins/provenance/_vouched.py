"""The values that a family of sessions trusts, kept as hashes.

They are spread over a fixed number of keys. A check then reads one key for a value, and a result
with tens of thousands of values writes no more keys than one with a hundred.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from plugward.plugins.provenance._values import Value
from plugward.sdk import Effect, PluginApi, PolicyContext

_BUCKETS = 64
_MOST_IN_A_BUCKET = 3000  # as a text, that is just within the limit of a state


class Vouched:
    def __init__(self, api: PluginApi[Any]) -> None:
        self._buckets = api.keyed_state("vouched", str, scope="session")

    async def unknown(self, ctx: PolicyContext, values: list[Value]) -> list[Value]:
        places = {value: [_place(kind, value.key) for kind in value.kinds] for value in values}
        wanted = {bucket for own in places.values() for bucket, _ in own}
        known = {bucket: await ctx.fetch(self._buckets, bucket) or "" for bucket in sorted(wanted)}
        return [
            v for v in values if not any(digest in known[bucket] for bucket, digest in places[v])
        ]

    async def adding(self, ctx: PolicyContext, values: Iterable[Value]) -> list[Effect]:
        """A bucket that is full forgets its oldest, which are then asked about again."""
        new, effects = defaultdict[str, list[str]](list), []
        for value in values:
            bucket, digest = _place(value.kind, value.key)
            new[bucket].append(digest)
        for bucket, digests in sorted(new.items()):
            known = (await ctx.fetch(self._buckets, bucket) or "").split()
            if len(merged := list(dict.fromkeys([*known, *digests]))) > len(known):
                effects.append(
                    self._buckets.at(bucket).becomes(" ".join(merged[-_MOST_IN_A_BUCKET:]))
                )
        return effects


def _place(kind: str, key: str) -> tuple[str, str]:
    digest = hashlib.sha256(f"{kind}\0{key}".encode(errors="backslashreplace")).digest()
    return str(digest[0] % _BUCKETS), digest[1:11].hex()
