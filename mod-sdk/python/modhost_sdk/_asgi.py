"""Serves an ASGI application under a prefix of the mod's routes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import unquote, urlsplit

from ._json import Object
from ._pipe import Pipe
from .call import Call
from .errors import HostError, Refusal
from .host import Host
from .response import Response
from .upload import Upload

Event = MutableMapping[str, Any]
Application = Callable[[Any, Any, Any], Awaitable[None]]

# An answer that is known to be no longer goes back whole, which spares it a stream's round trips.
_WHOLE_BYTES = 256 * 1024
# From 2.4 on, frameworks learn of a client that has left from `send`, and so leave the request's body to the handler.
_VERSIONS = {"version": "3.0", "spec_version": "2.4"}

logger = logging.getLogger(__package__)


class Mount:
    def __init__(self, prefix: str, application: Application) -> None:
        self.prefix = prefix
        self.application = application
        self.state: Object = {}

    async def __call__(self, sources: Any) -> Response:
        host, call = sources.host, sources.call
        exchange = Exchange(Upload(host._link.peer, call._id, sources.message.value.get("bodyLength")))
        # The task may outlast the answer, as FastAPI's background tasks do.
        task = host._track(asyncio.create_task(exchange.run(self.application, self._scope(host, call))))
        try:
            response = await exchange.response()
        except asyncio.CancelledError:
            task.cancel()
            raise
        response._writer = task
        return response

    def _scope(self, host: Host, call: Call) -> Object:
        site = urlsplit(host.site_url or "")
        is_on_site = site.hostname and site.hostname == call.headers.get("host", "").partition(":")[0].lower()
        base = site if is_on_site else urlsplit(host.base_url)
        # The prefix is cut by its number of segments, since the client may have escaped it in any way.
        rest = "/".join(call.path.split("/")[self.prefix.count("/") + 1 :])
        # The root is the one that the client sees, so that the application's links and redirects are right.
        root = base.path.rstrip("/") + self.prefix
        return {
            "type": "http",
            "asgi": dict(_VERSIONS),
            "http_version": "1.1",
            "method": call.method,
            "scheme": base.scheme,
            "root_path": root,
            "path": f"{root}/{unquote(rest)}",
            "raw_path": f"{root}/{rest}".encode(),
            "query_string": call.query.encode(),
            "headers": [(name.encode(), value.encode()) for name, value in call.headers.items()],
            "client": None,
            "server": (base.hostname, base.port or (443 if base.scheme == "https" else 80)),
            "state": self.state | {"caller": call.caller, "call": call, "host": host},
        }


class Exchange:
    """One request and its answer."""

    def __init__(self, upload: Upload) -> None:
        self._upload = upload
        self._has_given_body = False
        self._head: asyncio.Future[Response] = asyncio.get_running_loop().create_future()
        self._body = Pipe()
        self._length: int | None = None
        self._sent = 0
        self._is_complete = False
        self._ended = asyncio.Event()

    async def run(self, application: Application, scope: Object) -> None:
        failure: Exception = RuntimeError("the ASGI application ended before its answer did")
        try:
            await application(scope, self._receive, self._send)
        except Exception as error:
            failure = error
            if self._head.done():
                logger.exception("the ASGI application failed")
        finally:
            if not self._head.done():
                self._head.set_exception(failure)
            self._body.end(failure)

    async def response(self) -> Response:
        response = await self._head
        if response.status in (204, 304) or self._length is not None and self._length <= _WHOLE_BYTES:
            whole, is_last = bytearray(), False
            while not is_last:
                part, is_last = await self._body.read(_WHOLE_BYTES)
                whole += part
            if whole or not self._length:
                response.body = bytes(whole)
        return response

    async def _receive(self) -> Object:
        if self._has_given_body or self._is_complete:
            await self._ended.wait()
            return {"type": "http.disconnect"}
        try:
            part = b"" if self._upload._is_done else await self._upload._next_part()
        except (Refusal, HostError):
            return {"type": "http.disconnect"}
        self._has_given_body = self._upload._is_done
        return {"type": "http.request", "body": part, "more_body": not self._has_given_body}

    async def _send(self, event: Event) -> None:
        if event["type"] == "http.response.start":
            headers: dict[str, list[str]] = {}
            for name, value in event.get("headers", ()):
                headers.setdefault(name.decode("latin-1").lower(), []).append(_decoded(value))
            if "content-length" in headers:
                self._length = int(headers["content-length"][0])
            response = Response(status=event["status"], headers=headers)
            response.body = self._body
            self._head.set_result(response)
        elif event["type"] == "http.response.body":
            is_last = not event.get("more_body")
            if not self._is_complete:
                part = event.get("body", b"")
                await self._body.write(part)
                self._sent += len(part)
                # The client may leave as soon as it has the announced length, which must not cancel the application.
                if is_last or self._length is not None and self._sent >= self._length:
                    self._is_complete = True
                    self._body.end()
            if is_last:
                self._ended.set()


def _decoded(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


class Lifespan:
    """Tells an application of the mod's start and stop."""

    def __init__(self, mount: Mount, host: Host) -> None:
        mount.state = {"host": host}
        self._events: asyncio.Queue[Object] = asyncio.Queue()
        self._answers: asyncio.Queue[Event] = asyncio.Queue()
        self._task = asyncio.create_task(self._run(mount))

    async def announce(self, moment: str) -> None:
        if self._task.done():
            return
        self._events.put_nowait({"type": f"lifespan.{moment}"})
        answer = await self._answers.get()
        if answer["type"].endswith(".failed"):
            raise RuntimeError(f"the {moment} of the ASGI application failed: {answer.get('message', '')}")

    async def _run(self, mount: Mount) -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": mount.state}
        try:
            await mount.application(scope, self._events.get, self._answers.put)
        except Exception as error:
            # ASGI lets an application raise here to say that it has no lifespan.
            logger.debug("the lifespan of the ASGI application ended with %r", error)
        finally:
            self._answers.put_nowait({"type": "ended"})
