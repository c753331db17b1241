"""The test host's storage, in memory."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._json import Object, dumps
from .._peer import CONFLICT, INVALID_PARAMS, TOO_LARGE, Fault

# A user's id, or `None` for the mod's own keys; and the key.
Key = tuple[str | None, str]


@dataclass
class Stored:
    value: Any
    version: int = 0
    expires: float | None = None


@dataclass
class Transaction:
    writes: dict[Key, Stored | None] = field(default_factory=dict)
    effects: list[Callable[[], object]] = field(default_factory=list)


class MemoryStorage:
    def __init__(self) -> None:
        self._items: dict[Key, Stored] = {}
        self._versions = itertools.count(1)

    def visible(self, user: str | None, transaction: Transaction) -> dict[str, Stored]:
        now = time.monotonic()
        return {
            key: item
            for (owner, key), item in (self._items | transaction.writes).items()
            if owner == user and item and (item.expires is None or item.expires > now)
        }

    def commit(self, transaction: Transaction) -> None:
        for key, item in transaction.writes.items():
            if item:
                self._items[key] = Stored(item.value, next(self._versions), item.expires)
            else:
                self._items.pop(key, None)
        for effect in transaction.effects:
            effect()

    def get(self, user: str | None, transaction: Transaction, params: Object) -> Object | None:
        item = self.visible(user, transaction).get(_checked(params["key"]))
        return {"value": item.value, "version": item.version} if item else None

    def list(self, user: str | None, transaction: Transaction, params: Object) -> Object:
        items, reverse, cursor = self.visible(user, transaction), params.get("reverse", False), params.get("cursor")
        keys = sorted((key for key in items if key.startswith(params.get("prefix", ""))), reverse=reverse)
        if cursor is not None:
            keys = [key for key in keys if (key < cursor if reverse else key > cursor)]
        page = keys[: max(1, min(params.get("limit", 100), 1000))]
        return {
            "items": [{"key": key, "value": items[key].value, "version": items[key].version} for key in page],
            "nextCursor": page[-1] if len(page) < len(keys) else None,
        }

    def write(self, user: str | None, transaction: Transaction, params: Object) -> None:
        writes: dict[Key, Stored | None] = {}
        for change in params["changes"]:
            key = _checked(change["key"])
            if "ifVersion" in change:
                item = self.visible(user, transaction).get(key)
                if change["ifVersion"] != (item.version if item else None):
                    raise Fault(CONFLICT, f"`{key}` does not have the expected version")
            if change.get("delete"):
                writes[user, key] = None
            elif "value" in change:
                if len(dumps(change["value"]).encode()) > 1 << 20:
                    raise Fault(TOO_LARGE, f"the value of `{key}` is longer than 1 MiB")
                expires = time.monotonic() + change["ttlMs"] / 1000 if "ttlMs" in change else None
                writes[user, key] = Stored(change["value"], 0, expires)
        transaction.writes |= writes


def _checked(key: Any) -> str:
    if not isinstance(key, str) or not 1 <= len(key.encode()) <= 1024:
        raise Fault(INVALID_PARAMS, "a key is a text of 1 to 1,024 bytes")
    return key
