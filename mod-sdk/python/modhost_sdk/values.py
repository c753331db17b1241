"""The mod's settings and secrets."""

from dataclasses import dataclass
from typing import Any

from ._link import Link
from .errors import HostError


@dataclass(frozen=True)
class Change:
    """Names a value that has changed. `kind` is `setting` or `secret`."""

    kind: str
    key: str


async def _replace(link: Link, method: str, key: str, old: Any, new: Any) -> bool:
    try:
        await link.ask(method, {"key": key, "value": new, "expect": old})
    except HostError as error:
        if error.code != "conflict":
            raise
        return False
    return True


class Settings:
    """JSON values that the operator can see and change."""

    def __init__(self, link: Link) -> None:
        self._link = link

    async def get(self, key: str) -> Any:
        """The value, else the manifest's default, else `None`."""
        return await self._link.ask("settings.get", {"key": key})

    async def has(self, key: str) -> bool:
        """Whether a value is stored. A default does not count."""
        return bool(await self._link.ask("settings.has", {"key": key}))

    async def all(self) -> dict[str, Any]:
        """Every setting, with the defaults."""
        return dict(await self._link.ask("settings.list", {}))

    async def set(self, key: str, value: Any) -> None:
        await self._link.ask("settings.set", {"key": key, "value": value})

    async def replace(self, key: str, old: Any, new: Any) -> bool:
        """Sets the value only if it still is `old`, and says whether it did."""
        return await _replace(self._link, "settings.set", key, old, new)

    async def delete(self, key: str) -> bool:
        """Goes back to the default, and says whether a value was stored."""
        return bool(await self._link.ask("settings.delete", {"key": key}))


class Secrets:
    """Texts that the host keeps encrypted, and masks in the log."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def for_user(self) -> "Secrets":
        """The calling user's own secrets."""
        return Secrets(self._link.for_user())

    async def get(self, key: str) -> str | None:
        value: str | None = await self._link.ask("secrets.get", {"key": key})
        return value

    async def has(self, key: str) -> bool:
        return bool(await self._link.ask("secrets.has", {"key": key}))

    async def set(self, key: str, value: str) -> None:
        await self._link.ask("secrets.set", {"key": key, "value": value})

    async def replace(self, key: str, old: str | None, new: str) -> bool:
        """Sets the secret only if it still is `old`, and says whether it did."""
        return await _replace(self._link, "secrets.set", key, old, new)

    async def clear(self, key: str) -> bool:
        """Removes the secret, and says whether there was one."""
        return bool(await self._link.ask("secrets.clear", {"key": key}))
