"""What a test gets back from a call."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from .._json import dumps, loads
from .._peer import Fault


@dataclass
class Reply:
    """The answer to a route, a tool, a point, a job or an event."""

    status: int = 200
    body: bytes = b""
    headers: dict[str, str | list[str]] = field(default_factory=dict)
    error: str | None = None
    """Why the call was refused or failed. Unlike a real caller, a test also sees the detail of a 500."""
    parts: AsyncIterator[bytes] | None = None
    """The body as it arrives, if the request was made with `stream=True`, or was answered with topics."""

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        """The body's value. It fails the test if the call has an `error`."""
        if self.error is not None:
            raise AssertionError(f"the call failed with {self.status}: {self.error}")
        return loads(self.body)


def reply_with(value: Any) -> Reply:
    return Reply(body=dumps(value).encode(), headers={"content-type": "application/json"})


def reply_to_fault(fault: Fault) -> Reply:
    return Reply(fault.data.get("status", 503 if fault.data.get("code") else 500), error=str(fault))
