"""Jobs that the host keeps and runs. They need the permission `scheduler`."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timezone
from typing import Any, Literal

from ._json import Object, milliseconds, present
from ._link import Link


@dataclass(frozen=True)
class Job:
    """Runs on a `cron` pattern, `every` so many seconds, or once `at` a time. With none of them, it runs once, now.

    It calls the handler that is named after its id, unless it names another.
    """

    id: str
    _: KW_ONLY
    cron: str | None = None
    timezone: str | None = None
    every: float | None = None
    at: datetime | None = None
    handler: str | None = None
    payload: Any = None
    name: str | None = None
    retries: int | None = None
    retry_delay: float | None = None
    missed: Literal["run-once", "skip"] | None = None
    enabled: bool = True

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.cron, self.every, self.at)) > 1:
            raise ValueError(f"the job `{self.id}` has several schedules; give only one of cron, every and at")
        if self.at and self.at.utcoffset() is None:
            raise ValueError(f"the time of the job `{self.id}` has no zone; use datetime.now(timezone.utc) or the like")

    def _wire(self) -> Object:
        is_once = self.cron is None and self.every is None
        return present(
            id=self.id,
            name=self.name,
            cron=self.cron,
            timezone=self.timezone,
            everyMs=milliseconds(self.every),
            at=(self.at or datetime.now(timezone.utc)) if is_once else None,
            handler=self.handler,
            payload=self.payload,
            retries=self.retries,
            retryDelayMs=milliseconds(self.retry_delay),
            missed=self.missed,
            enabled=self.enabled,
        )


class Scheduler:
    """The mod's own jobs. Jobs and runs are returned as the protocol has them."""

    def __init__(self, link: Link) -> None:
        self._link = link

    async def set(self, job: Job) -> Object:
        """Makes or replaces the job. An unchanged schedule keeps its next run, so this is safe at every start."""
        return dict(await self._link.ask("scheduler.set", job._wire()))

    async def get(self, id: str) -> Object:
        return dict(await self._link.ask("scheduler.get", {"id": id}))

    async def delete(self, id: str) -> bool:
        """Removes the job, and says whether there was one."""
        return bool(await self._link.ask("scheduler.delete", {"id": id}))

    async def trigger(self, id: str) -> Object:
        """Queues a run now, and does not wait for it."""
        return dict(await self._link.ask("scheduler.trigger", {"id": id}))

    async def all(self) -> list[Object]:
        return await self._every_page("scheduler.list", {})

    async def runs(self, id: str) -> list[Object]:
        """The job's last 100 runs, the newest first."""
        return await self._every_page("scheduler.runs", {"id": id})

    async def _every_page(self, method: str, params: Object) -> list[Object]:
        items: list[Object] = []
        cursor = None
        while True:
            page = await self._link.ask(method, params | present(limit=100, cursor=cursor))
            items += page["items"]
            if (cursor := page.get("nextCursor")) is None:
                return items
