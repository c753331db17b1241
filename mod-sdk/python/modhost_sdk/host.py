"""What a mod can ask of its host."""

import asyncio
import contextvars
import logging
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import Any

from ._json import Object, dumps, plain
from ._link import Link
from .errors import HostError
from .scheduler import Scheduler
from .sockets import Sockets
from .storage import Storage
from .values import Secrets, Settings


class Mods:
    """The other mods, of which this one may call those in its `permissions.mods`."""

    def __init__(self, link: Link) -> None:
        self._link = link

    async def call(self, mod: str, tool: str, arguments: Any = None) -> Any:
        """Calls a tool, and returns its value. In a handler, the other mod sees this call's caller."""
        reply = await self._link.ask("mods.call", {"mod": mod, "tool": tool, "arguments": arguments or {}})
        value = next((reply[name] for name in ("json", "structuredContent", "content") if name in reply), None)
        if reply.get("isError"):
            raise HostError("tool_failed", f"the tool `{tool}` of `{mod}` failed: {dumps(value)}")
        return value


class Services:
    """The embedding application's own services, of which the mod may call those in its `permissions.services`."""

    def __init__(self, link: Link) -> None:
        self._link = link

    async def call(self, service: str, method: str, input: Any = None) -> Any:
        """The application decides what each method takes and gives."""
        return await self._link.ask(f"{service}.{method}", {"input": input})


class Host:
    """The mod's host. Take it as a handler's parameter."""

    def __init__(self, link: Link, welcome: Object) -> None:
        self._link = link
        self._tasks: set[asyncio.Task[Any]] = set()
        self.id: str = welcome["id"]
        self.version: str | None = welcome.get("version")
        self.data_dir = Path(welcome["dataDir"])
        """A folder of the mod's own, which outlasts restarts and upgrades."""
        self.base_url: str = welcome["baseUrl"]
        self.site_url: str | None = welcome.get("siteUrl")
        self.previous_data_version: int | None = None
        """The `dataVersion` that wrote the data, when this start must migrate it."""
        self.settings = Settings(link)
        self.secrets = Secrets(link)
        self.storage = Storage(link)
        self.scheduler = Scheduler(link)
        self.sockets = Sockets(link)
        self.mods = Mods(link)
        self.services = Services(link)

    async def request(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Calls a method of the protocol that has no other form here, such as `operator.get`."""
        return await self._link.ask(method, plain(params or {}))

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Runs `work` outside any call, until it ends or the mod deactivates. An exception is logged."""
        return self._track(contextvars.Context().run(asyncio.create_task, work))

    def _track(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            logging.getLogger(__package__).error("a background task failed", exc_info=task.exception())

    async def _end_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
