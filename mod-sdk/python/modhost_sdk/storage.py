"""The mod's ordered key-value store, its collections, and transactions."""

from __future__ import annotations

import asyncio
import builtins
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from ._json import Object, milliseconds, plain, present
from ._link import Link
from ._shapes import Unfit, cached_shape
from .errors import DefinitionError
from .scheduler import Job, Scheduler

K = TypeVar("K", int, str)
T = TypeVar("T")


@dataclass(frozen=True)
class Entry(Generic[K, T]):
    key: K
    value: T
    version: int


@dataclass(frozen=True)
class Page(Generic[K, T]):
    """A page may be short, or empty, and still have a `next_cursor`."""

    items: list[Entry[K, T]]
    next_cursor: str | None


@dataclass(frozen=True)
class Collection(Generic[K, T]):
    """Names a set of records and their types, as in `Collection("notes", int, Note)`."""

    name: str
    key: type[K]
    value: type[T]

    def __post_init__(self) -> None:
        if self.key not in (int, str):
            raise DefinitionError(f"the keys of the collection `{self.name}` must be int or str")
        cached_shape(self.value)

    def key_of(self, key: K) -> str:
        """The record's key in the storage, which is the same in every SDK."""
        if not isinstance(key, self.key) or isinstance(key, bool):
            raise TypeError(f"the collection `{self.name}` has {self.key.__name__} keys, and {key!r} is not one")
        if isinstance(key, str):
            return f"{_escaped(self.name)}/{key}"
        if not 0 <= key < 1 << 64:
            raise ValueError(f"a collection's keys are from 0 to 2**64 - 1, and {key} is not")
        # Leading zeros keep numbers in order.
        return f"{_escaped(self.name)}/{key:020}"


class Batch:
    """Changes for `Storage.write`, which makes all of them or none."""

    def __init__(self) -> None:
        self._changes: list[Object] = []

    def put(self, key: str, value: Any, *, ttl: float | None = None) -> Batch:
        """With `ttl`, the value expires after that many seconds."""
        self._changes.append({"key": key, "value": plain(value)} | present(ttlMs=milliseconds(ttl)))
        return self

    def delete(self, key: str) -> Batch:
        self._changes.append({"key": key, "delete": True})
        return self

    def expect(self, key: str, version: int | None) -> Batch:
        """The write fails with `conflict` unless the key has this version. `None` expects no value."""
        self._changes.insert(0, {"key": key, "ifVersion": version})
        return self


class Storage:
    """JSON values under text keys, in the keys' byte order."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def for_user(self) -> Storage:
        """The calling user's own keys."""
        return Storage(self._link.for_user())

    def collection(self, collection: Collection[K, T]) -> Records[K, T]:
        return Records(self, collection)

    @overload
    async def get(self, key: str) -> Any: ...
    @overload
    async def get(self, key: str, kind: type[T]) -> T | None: ...
    async def get(self, key: str, kind: Any = Any) -> Any:
        """The value, or `None`. With a `kind`, it is parsed as that type."""
        entry = await self.entry(key)
        return _parsed(kind, entry) if entry else None

    async def entry(self, key: str) -> Entry[str, Any] | None:
        """The value with its version."""
        stored = await self._link.ask("storage.get", {"key": key})
        return Entry(key, stored["value"], stored["version"]) if stored else None

    async def put(self, key: str, value: Any, *, ttl: float | None = None) -> None:
        """With `ttl`, the value expires after that many seconds."""
        await self.write(Batch().put(key, value, ttl=ttl))

    async def delete(self, key: str) -> None:
        await self.write(Batch().delete(key))

    async def write(self, batch: Batch) -> None:
        await self._link.ask("storage.write", {"changes": batch._changes})

    async def list(
        self, prefix: str = "", *, reverse: bool = False, limit: int | None = None, cursor: str | None = None
    ) -> Page[str, Any]:
        page = await self._link.ask("storage.list", present(prefix=prefix, reverse=reverse, limit=limit, cursor=cursor))
        items = [Entry(item["key"], item["value"], item["version"]) for item in page["items"]]
        return Page(items, page.get("nextCursor"))


class Tx(Storage):
    """A handler that takes this is one transaction, which commits if the handler succeeds.

    After a crash or a conflict the host runs the handler again. So do nothing in it that may not happen twice, and
    `schedule` a job for that.
    """

    def __init__(self, link: Link, counting: asyncio.Lock | None = None) -> None:
        super().__init__(link)
        self._counting = counting or asyncio.Lock()

    def for_user(self) -> Tx:
        return Tx(self._link.for_user(), self._counting)

    async def next_id(self, counter: str | Collection[int, Any]) -> int:
        """The next number of a counter, which starts at 1."""
        key = f"{_escaped(counter if isinstance(counter, str) else counter.name)}#id"
        # Tasks of one call share its transaction, so they must count one at a time.
        async with self._counting:
            id = (await self.get(key, int) or 0) + 1
            await self.put(key, id)
        return id

    async def schedule(self, job: Job) -> Object:
        """Sets a job that exists only once the call has committed."""
        return await Scheduler(Link(self._link.peer, self._link.features, self._link.parent)).set(job)


class Records(Generic[K, T]):
    """The records of one collection. `async for` gives every entry, in the order of the keys."""

    def __init__(self, storage: Storage, collection: Collection[K, T]) -> None:
        self._storage = storage
        self._collection: Collection[K, T] = collection

    async def get(self, key: K) -> T | None:
        return await self._storage.get(self._collection.key_of(key), self._collection.value)

    async def put(self, key: K, value: T, *, ttl: float | None = None) -> None:
        await self._storage.put(self._collection.key_of(key), value, ttl=ttl)

    async def delete(self, key: K) -> None:
        await self._storage.delete(self._collection.key_of(key))

    async def list(
        self, prefix: str = "", *, reverse: bool = False, limit: int | None = None, cursor: str | None = None
    ) -> Page[K, T]:
        start, key, value = f"{_escaped(self._collection.name)}/", self._collection.key, self._collection.value
        page = await self._storage.list(start + prefix, reverse=reverse, limit=limit, cursor=cursor)
        items = [Entry(key(item.key[len(start) :]), _parsed(value, item), item.version) for item in page.items]
        return Page(items, page.next_cursor)

    async def all(self) -> builtins.list[T]:
        """Every record's value."""
        return [entry.value async for entry in self]

    async def __aiter__(self) -> AsyncIterator[Entry[K, T]]:
        cursor = None
        while True:
            page = await self.list(limit=1000, cursor=cursor)
            for entry in page.items:
                yield entry
            if (cursor := page.next_cursor) is None:
                return


def _escaped(name: str) -> str:
    """Keeps one collection's keys from starting with another's prefix."""
    return name.replace("%", "%25").replace("/", "%2F")


def _parsed(kind: Any, entry: Entry[str, Any]) -> Any:
    try:
        return cached_shape(kind).parse(entry.value)
    except Unfit as unfit:
        raise ValueError(f"the stored value of `{entry.key}` does not fit its type: {unfit}") from None
