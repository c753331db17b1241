"""Carries a streamed body from its writer to the host's reads."""

import asyncio
from collections import deque

_BYTES_AHEAD = 512 * 1024


class Pipe:
    """The writer waits while the pipe is full, so a slow client slows it and nothing piles up."""

    def __init__(self) -> None:
        self._parts: deque[memoryview] = deque()
        self._size = 0
        self._error: BaseException | None = None
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self.has_ended = False

    async def write(self, part: bytes) -> None:
        # It waits before it adds the part, so that the last part and the end can go in one answer.
        while self._size >= _BYTES_AHEAD and not self.has_ended:
            self._writable.clear()
            await self._writable.wait()
        if self.has_ended:
            raise BrokenPipeError("the client has left")
        if part:
            self._parts.append(memoryview(bytes(part)))
            self._size += len(part)
            self._readable.set()

    def end(self, error: BaseException | None = None) -> None:
        if not self.has_ended:
            self.has_ended, self._error = True, error
            self._readable.set()
            self._writable.set()

    async def read(self, max_bytes: int) -> tuple[bytes, bool]:
        """Some bytes, and whether they are the last. What was written before a failure comes first."""
        while not self._parts and not self.has_ended:
            self._readable.clear()
            await self._readable.wait()
        if self._error and not self._parts:
            raise self._error
        gathered = bytearray()
        while self._parts and (room := max_bytes - len(gathered)):
            part = self._parts.popleft()
            gathered += part[:room]
            if len(part) > room:
                self._parts.appendleft(part[room:])
        self._size -= len(gathered)
        self._writable.set()
        return bytes(gathered), self.has_ended and not self._parts and not self._error
