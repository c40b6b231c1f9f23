"""A real store whose commits and reads a test can hold up or break."""

import anyio

from plugward.stores import Store, store_at


class Meddled(Store):
    def __init__(self, location):
        self.inner = store_at(location)
        self.before_read = self.before_commit = self.after_commit = None

    def hold_next_commit(self):
        """Return two events: a commit has begun, and it may go on."""
        begun, release = anyio.Event(), anyio.Event()

        async def hold():
            self.before_commit = None
            begun.set()
            await release.wait()

        self.before_commit = hold
        return begun, release

    async def open(self):
        await self.inner.open()

    async def close(self):
        await self.inner.close()

    async def read(self, keys):
        if self.before_read:
            await self.before_read()
        return await self.inner.read(keys)

    async def commit(self, batch):
        if self.before_commit:
            await self.before_commit()
        await self.inner.commit(batch)
        if self.after_commit:
            await self.after_commit()

    async def scan(self, prefix, **page):
        return await self.inner.scan(prefix, **page)

    async def read_log(self, **page):
        return await self.inner.read_log(**page)

    async def find_log(self, ids):
        return await self.inner.find_log(ids)


def raising(error):
    async def fail():
        raise error

    return fail
