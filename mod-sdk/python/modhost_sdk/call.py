"""What a handler can know about the call that it serves."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from ._json import Object, present
from ._peer import Peer


@dataclass(frozen=True)
class Caller:
    """Who made the call. Only the host sets this.

    `kind` is `operator`, `agent`, `user`, `scheduler`, `application`, `mod` or `anonymous`. Treat any other kind as
    unprivileged. `via` lists the mods that the call has passed through.
    """

    kind: str
    id: str | None = None
    session: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict)
    via: tuple[str, ...] = ()

    @property
    def user(self) -> str | None:
        """The user's id, if the caller is one of the application's users."""
        return self.id if self.kind == "user" else None

    @property
    def is_operator(self) -> bool:
        return self.kind == "operator"


@dataclass(frozen=True)
class Delivery:
    """A job's run or an event. One that is delivered again has the same `id`."""

    id: str
    name: str
    attempt: int
    time: str


class Call:
    """One call. The fields that describe an HTTP request are empty in any other call.

    When the caller leaves or the deadline passes, the handler's task is cancelled.
    """

    def __init__(self, peer: Peer, id: int, params: Object) -> None:
        self._peer = peer
        self._id = id
        caller = params.get("caller") or {"kind": "anonymous"}
        self.caller = Caller(
            caller["kind"],
            caller.get("id"),
            caller.get("session"),
            caller.get("claims") or {},
            tuple(caller.get("via", ())),
        )
        self.request_id: str = params.get("requestId", "")
        self.timeout: float | None = params["timeoutMs"] / 1000 if params.get("timeoutMs") else None
        """The seconds that the call had when it began."""
        self.method: str = params.get("method", "")
        self.path: str = params.get("path", "")
        """The request's path below the mod's prefix, as it was sent."""
        self.params: Mapping[str, str] = params.get("params") or {}
        self.query: str = params.get("query") or ""
        self.headers: Mapping[str, str] = params.get("headers") or {}
        """Names are in lowercase, and repeated headers are joined by commas."""
        delivery = params.get("delivery")
        self.delivery = (
            Delivery(delivery["id"], delivery["name"], delivery["attempt"], delivery["time"]) if delivery else None
        )

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tells the caller of a tool how far it has come."""
        self._peer.notify("$/progress", present(id=self._id, progress=done, total=total, message=message))


CURRENT_CALL: ContextVar[Call | None] = ContextVar("modhost_call", default=None)


def current_parent() -> int | None:
    call = CURRENT_CALL.get()
    return call._id if call else None
