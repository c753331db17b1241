"""A route's answer, when plain JSON with the status 200 is not enough."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from typing import Any

from ._files import answer_with_file
from ._json import dumps
from ._pipe import Pipe
from .call import Call
from .sockets import text_of

Headers = Mapping[str, str | list[str]]


class Response:
    """The body is `bytes`, a `str`, or an async iterable of either, which is streamed as the client reads it.

    A header's value is a text, or a list for a header that is repeated.
    """

    def __init__(
        self,
        body: bytes | str | AsyncIterable[bytes | str] = b"",
        content_type: str | None = None,
        *,
        status: int = 200,
        headers: Headers | None = None,
    ) -> None:
        if not isinstance(body, bytes | str | AsyncIterable | Pipe):
            raise TypeError(
                f"a body is bytes, a str or an async iterable, not {type(body).__name__}; Response.json takes JSON"
            )
        self.body: bytes | str | AsyncIterable[bytes | str] | Pipe = body
        self.status = status
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}
        if content_type or isinstance(body, str):
            self.headers.setdefault("content-type", content_type or "text/plain; charset=utf-8")
        self._topics: list[str] | None = None
        self._writer: asyncio.Task[Any] | None = None

    @classmethod
    def json(cls, value: Any, *, status: int = 200, headers: Headers | None = None) -> Response:
        return cls(dumps(value), "application/json", status=status, headers=headers)

    @classmethod
    def html(cls, page: str, *, status: int = 200, headers: Headers | None = None) -> Response:
        return cls(page, "text/html; charset=utf-8", status=status, headers=headers)

    @classmethod
    def redirect(cls, location: str, *, status: int = 303) -> Response:
        return cls(status=status, headers={"location": location})

    @classmethod
    def events(cls, events: AsyncIterable[Any]) -> Response:
        """Server-sent events, one for each item. An item that is no `str` is sent as JSON."""
        return cls(_as_events(events), "text/event-stream", headers={"cache-control": "no-cache"})

    @classmethod
    def topics(cls, *topics: str) -> Response:
        """Server-sent events that the host holds, one for each text that is published to one of these topics."""
        response = cls()
        response._topics = list(topics)
        return response

    @classmethod
    def file(cls, call: Call, path: str | os.PathLike[str], content_type: str | None = None) -> Response:
        """A file, with `Range`, `If-Range` and `If-None-Match`. One that does not exist is a 404.

        The path is used as it is: do not put a caller's text into it unchecked.
        """
        status, headers, body = answer_with_file(call.headers, path, content_type)
        return cls(body or b"", status=status, headers=headers)


async def _as_events(events: AsyncIterable[Any]) -> AsyncIterator[str]:
    try:
        async for event in events:
            yield "".join(f"data: {line}\n" for line in re.split(r"\r\n|\r|\n", text_of(event))) + "\n"
    finally:
        await close_iterable(events)


async def close_iterable(parts: object) -> None:
    """Runs a generator's `finally` blocks now, and not when it is collected."""
    if close := getattr(parts, "aclose", None):
        await close()
