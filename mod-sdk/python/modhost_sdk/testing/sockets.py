"""The client's end of a WebSocket, in a test."""

import asyncio
import base64
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from .._json import Object, loads
from .._peer import Fault
from ..sockets import message_fields

_RECEIVE_SECONDS = 10


class SocketClosed(Exception):
    """The socket is closed. For one that was refused while it opened, `code` is the HTTP status."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(f"the socket is closed with {code}: {reason}")
        self.code = code
        self.reason = reason


class Subscriber:
    """A socket or an event stream, with the messages that wait for it."""

    def __init__(self, topics: list[str]) -> None:
        self.topics = topics
        self.closed: SocketClosed | None = None
        self._inbox: asyncio.Queue[str | bytes | None] = asyncio.Queue()

    def deliver(self, message: str | bytes) -> None:
        if not self.closed:
            self._inbox.put_nowait(message)

    def end(self, code: int, reason: str) -> None:
        if not self.closed:
            self.closed = SocketClosed(code, reason)
            self._inbox.put_nowait(None)

    async def receive(self) -> str | bytes:
        """The next message. It raises `SocketClosed` after the last, and fails the test if none comes."""
        try:
            message = await asyncio.wait_for(self._inbox.get(), _RECEIVE_SECONDS)
        except asyncio.TimeoutError:
            raise AssertionError(f"no message came within {_RECEIVE_SECONDS} seconds") from None
        if message is None:
            self._inbox.put_nowait(None)
            raise self.closed or AssertionError("the socket is closed")
        return message


class TestSocket(Subscriber):
    """Made by `TestHost.connect`."""

    __test__ = False

    def __init__(self, id: str, call: Callable[[str, Object], Awaitable[Any]]) -> None:
        super().__init__([])
        self.id = id
        self.state: Any = None
        self.protocol: str | None = None
        self._call = call
        self._has_told_mod = False

    async def send(self, message: Any) -> None:
        """Returns once the mod has handled the message. One that is neither `str` nor `bytes` is sent as JSON."""
        if self.closed:
            raise self.closed
        try:
            self._apply(await self._call("socket.message", {"state": self.state} | message_fields(message)))
        except Fault as fault:
            self.end(4000 + fault.data["status"] if "status" in fault.data else 1011, str(fault))
        if self.closed:
            await self.close()

    async def receive_json(self) -> Any:
        return loads(await self.receive())

    async def close(self, code: int = 1000) -> None:
        """Returns once the mod's `on_close` has run."""
        self.end(code, "")
        if self.closed and not self._has_told_mod:
            self._has_told_mod = True
            with suppress(Fault):
                await self._call("socket.close", {"state": self.state, "code": self.closed.code})

    def _apply(self, reply: Object | None) -> None:
        reply = reply or {}
        self.state = reply.get("state", self.state)
        self.topics = reply.get("topics", self.topics)
        self.protocol = reply.get("protocol", self.protocol)
        if "text" in reply or "base64" in reply:
            self.deliver(reply["text"] if "text" in reply else base64.b64decode(reply["base64"]))
