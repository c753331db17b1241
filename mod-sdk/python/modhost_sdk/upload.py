"""A request's body that is read as it arrives."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from ._peer import Fault, Message, Peer
from .errors import HostError, Refusal


class Upload:
    """A route that takes this gets its body in parts, with `async for`. The client sends no faster than that.

    A body that breaks off or passes its limit raises an exception, so it is never taken for whole.
    """

    def __init__(self, peer: Peer, call: int, length: int | None) -> None:
        self._peer = peer
        self._call = call
        self._is_done = length == 0
        self._is_spent = False
        self._reading: asyncio.Future[Message] | None = None
        self.length = length
        """The length that the client has announced, if any."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # A second reader would take the body for an empty one.
        if self._is_spent:
            raise RuntimeError("an upload can be read only once; keep what the first read gives")
        while not self._is_done:
            if part := await self._next_part():
                yield part
        self._is_spent = True

    async def read(self) -> bytes:
        """The rest of the body, in memory."""
        return b"".join([part async for part in self])

    async def save(self, path: str | os.PathLike[str]) -> int:
        """Writes the rest of the body to a file, and returns its length. The file gets its name once it is whole."""
        descriptor, partial = tempfile.mkstemp(prefix=".upload-", dir=Path(path).parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                async for part in self:
                    await asyncio.to_thread(file.write, part)
                file.flush()
                await asyncio.to_thread(os.fsync, descriptor)
                length = file.tell()
            os.replace(partial, path)
        except BaseException:
            os.unlink(partial)
            raise
        return length

    async def _next_part(self) -> bytes:
        # A read outlasts a reader that is cancelled, or its part would be missing for the next reader.
        if self._reading is None:
            self._reading = asyncio.ensure_future(self._peer.ask("body.read", Message({"id": self._call})))
            self._reading.add_done_callback(lambda read: read.cancelled() or read.exception())
        reading = self._reading
        try:
            part = await asyncio.shield(reading)
        except Fault as fault:
            status = fault.data.get("status", 500)
            raise (Refusal(status, str(fault)) if status < 500 else HostError("upload_failed", str(fault))) from None
        if self._reading is not reading:
            return b""
        self._reading = None
        self._is_done = bool(part.value.get("done"))
        return part.body()
