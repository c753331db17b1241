"""The mod's end of the connection: the handshake, activation, calls and deactivation."""

import asyncio
import traceback
from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from ._arguments import Sources
from ._asgi import Lifespan
from ._definition import Definition
from ._json import Object, present
from ._link import Link
from ._peer import FAILED, INVALID_PARAMS, METHOD_NOT_FOUND, Fault, Message, Peer
from ._pipe import Pipe
from .call import CURRENT_CALL, Call
from .errors import HostError, Refusal
from .host import Host
from .response import Response, close_iterable
from .sockets import Client

FEATURES = ["attachments", "streams", "scheduler", "events", "storage", "points", "sockets", "uploads"]
_PART_BYTES = 256 * 1024
_SOCKET_METHODS = ("socket.open", "socket.message", "socket.close")


class Instance:
    def __init__(self, definition: Definition, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter]) -> None:
        self.peer = Peer(streams, self._on_request, self._on_notification)
        self._definition = definition
        self._welcomed = asyncio.Event()
        self._host: Host
        self._has_activated = False
        self._is_active = False
        self._cleanups: list[Callable[[], Awaitable[Any]]] = []
        self._streams: dict[int, tuple[Pipe, asyncio.Task[Any] | None]] = {}
        self._running_jobs: set[str] = set()

    async def serve(self, token: str) -> None:
        """Returns when the mod has deactivated, or the host has closed the connection."""
        reading = asyncio.create_task(self.peer.run())
        try:
            hello = Message({"protocol": 1, "token": token, "features": FEATURES})
            welcome = (await self.peer.ask("hello", hello)).value
            features = tuple(welcome.get("features", ()))
            self.peer.max_bytes = welcome.get("maxMessageBytes", self.peer.max_bytes)
            # A host from before uploads takes no attachment with a stream's part.
            self.peer.attaches = "attachments" in features and "uploads" in features
            self._host = Host(Link(self.peer, features), welcome)
            self._welcomed.set()
            await reading
        finally:
            reading.cancel()

    async def end_tasks(self) -> None:
        if self._welcomed.is_set():
            await self._host._end_tasks()

    async def _on_request(self, id: int, method: str, message: Message) -> Message:
        await self._welcomed.wait()
        try:
            return await self._answer(id, method, message)
        except Fault:
            raise
        except Exception as error:
            raise _fault_of(error) from None

    async def _answer(self, id: int, method: str, message: Message) -> Message:
        params = message.value
        if method == "route.call":
            name = f"{params['method']} {params['route']}"
            if (method, name) not in self._definition.handlers:
                name = f"* {params['route']}"
            return self._route_reply(id, await self._call(id, method, name, message))
        if method == "stream.read":
            return await self._read_stream(params["id"])
        if method in _SOCKET_METHODS:
            client = Client(params)
            if (method, params["route"]) not in self._definition.handlers:
                return Message()
            output = await self._call(id, method, params["route"], message, client=client)
            return Message(None if method == "socket.close" else client._reply(output))
        if method == "tool.call":
            return Message({"json": await self._call(id, method, params["name"], message, params.get("arguments"))})
        if method == "point.call":
            return Message(await self._call(id, method, params["point"], message, params.get("input")))
        if method == "event.deliver":
            return Message(await self._call(id, method, params["handler"], message, params.get("payload")))
        if method == "job.run":
            return Message(await self._run_job(id, message))
        if method == "activate":
            return Message(await self._activate(params))
        if method == "deactivate":
            await self._deactivate()
            return Message()
        if method == "ping":
            return Message({})
        raise Fault(METHOD_NOT_FOUND, f"there is no method `{method}`")

    async def _call(
        self, id: int, method: str, name: str, message: Message, input: Any = None, client: Client | None = None
    ) -> Any:
        handler = self._definition.handlers.get((method, name))
        if handler is None or not self._is_active:
            raise Fault(INVALID_PARAMS, f"no handler for `{name}` is active")
        call = Call(self.peer, id, message.value)
        CURRENT_CALL.set(call)
        return await handler(Sources(self._host, call, message, input, client))

    async def _run_job(self, id: int, message: Message) -> Any:
        # A handler that was cancelled may not have stopped, and the host cannot see that.
        job = message.value["delivery"]["name"]
        if job in self._running_jobs:
            raise Fault(FAILED, "its last attempt was cancelled, and has not stopped yet")
        self._running_jobs.add(job)
        try:
            return await self._call(id, "job.run", message.value["handler"], message, message.value.get("payload"))
        finally:
            self._running_jobs.discard(job)

    def _route_reply(self, id: int, output: Any) -> Message:
        if isinstance(output, bytes):
            output = Response(output, "application/octet-stream")
        if not isinstance(output, Response):
            return Message({"json": output})
        head = present(status=output.status, headers=output.headers, topics=output._topics)
        body = output.body
        if isinstance(body, str | bytes):
            return self.peer.with_body(head, body.encode() if isinstance(body, str) else body)
        if "streams" not in self._host._link.features:
            raise Fault(FAILED, "this host cannot stream; upgrade it")
        if isinstance(body, Pipe):
            self._streams[id] = body, output._writer
        else:
            pipe = Pipe()
            self._streams[id] = pipe, self._host._track(asyncio.create_task(_write(body, pipe)))
        return Message(head | {"stream": True})

    async def _read_stream(self, id: int) -> Message:
        if id not in self._streams:
            raise Fault(INVALID_PARAMS, "no such stream is open")
        try:
            part, is_last = await self._streams[id][0].read(min(_PART_BYTES, self.peer.max_bytes // 4))
        except Exception:
            self._streams.pop(id, None)
            raise
        if is_last:
            self._streams.pop(id, None)
        return self.peer.with_body({"done": is_last}, part)

    def _on_notification(self, method: str, params: Object) -> None:
        if method == "$/cancel" and params.get("id") in self._streams:
            pipe, writer = self._streams.pop(params["id"])
            if writer and not pipe.has_ended:
                writer.cancel()
            pipe.end(Fault(FAILED, "the client has left"))
        elif method == "config.changed" and self._is_active:
            self._host.spawn(self._announce_change(params))

    async def _announce_change(self, change: Object) -> None:
        for handler in self._definition.on_change:
            await handler(Sources(self._host, input=change))

    async def _activate(self, params: Object) -> Object:
        if self._has_activated:
            raise Fault(FAILED, "an instance activates once")
        self._has_activated = True
        self._host.previous_data_version = params.get("previousDataVersion")
        for handler in self._definition.on_start:
            await handler(Sources(self._host))
        self._cleanups += [partial(handler, Sources(self._host)) for handler in self._definition.on_stop]
        for mount in self._definition.mounts:
            lifespan = Lifespan(mount, self._host)
            await lifespan.announce("startup")
            self._cleanups.append(partial(lifespan.announce, "shutdown"))
        self._is_active = True
        return self._definition.registrations | {"requires": _required_features(self._definition)}

    async def _deactivate(self) -> None:
        """One failed cleanup does not keep the others from running."""
        await self.end_tasks()
        failures = []
        while self._cleanups:
            try:
                await self._cleanups.pop()()
            except Exception as error:
                failures.append(str(_fault_of(error)))
        # The answer is sent before this runs.
        asyncio.get_running_loop().call_soon(self.peer.close)
        if failures:
            raise Fault(FAILED, "; ".join(failures))


def _required_features(definition: Definition) -> list[str]:
    """An older host would ignore these registrations, and the mod would misbehave."""
    every = [each for section in definition.registrations.values() for each in section]
    needs = {
        "storage": any(each.get("transactional") for each in every),
        "uploads": any(each.get("streamBody") for each in every),
        "sockets": "sockets" in definition.registrations,
        "points": "points" in definition.registrations,
    }
    return [feature for feature, is_needed in needs.items() if is_needed]


async def _write(parts: AsyncIterable[bytes | str], pipe: Pipe) -> None:
    try:
        async for part in parts:
            await pipe.write(part.encode() if isinstance(part, str) else part)
        pipe.end()
    except Exception as error:
        pipe.end(error)
    finally:
        pipe.end(Fault(FAILED, "the stream was cancelled"))
        await close_iterable(parts)


def _fault_of(error: Exception) -> Fault:
    if isinstance(error, Refusal):
        return Fault(FAILED, error.message, {"status": error.status})
    if isinstance(error, HostError) and error.code == "store_unavailable":
        return Fault(FAILED, str(error), {"code": error.code})
    summary = f"{type(error).__name__}: {error}"
    # The SDK's own frames at the top say nothing about the mod.
    frames = error.__traceback__
    while frames and frames.tb_next and Path(frames.tb_frame.f_code.co_filename).parent == Path(__file__).parent:
        frames = frames.tb_next
    return Fault(FAILED, f"{summary}\n{''.join(traceback.format_exception(type(error), error, frames)).rstrip()}")
