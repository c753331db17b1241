"""A stand-in for the host, which makes the calls of a test."""

from __future__ import annotations

import json as json_module
import os
import re
import tempfile
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .._json import Object, dumps, plain
from .._peer import FAILED, Fault, Message
from ..call import Caller
from ..mod import Mod
from ._connection import Connection
from ._routing import admits, find
from ._services import Services
from ._storage import Transaction
from .reply import Reply, reply_to_fault, reply_with
from .sockets import SocketClosed, Subscriber, TestSocket

OPERATOR = Caller("operator")
APPLICATION = Caller("application")
_NO_BODY: Any = object()
_UPLOAD_PART_BYTES = 512 * 1024


def user(id: str, **claims: Any) -> Caller:
    """One of the application's users, as a caller."""
    return Caller("user", id, claims=claims)


class TestHost:
    """Starts the mod with `async with`. Its storage and values are in memory, and its data folder is temporary.

    `manifest` is the path of a `mod.json`, for the id and the defaults of settings. Permissions are not checked.
    `stand_ins` answer for services and other mods, by `SERVICE.METHOD` or `MOD.TOOL`. Each takes the input.
    """

    __test__ = False

    def __init__(
        self,
        mod: Mod,
        *,
        manifest: str | os.PathLike[str] | None = None,
        settings: Mapping[str, Any] | None = None,
        secrets: Mapping[str, str] | None = None,
        stored: Mapping[str, Any] | None = None,
        stand_ins: Mapping[str, Callable[[Any], Any]] | None = None,
        previous_data_version: int | None = None,
    ) -> None:
        self._mod = mod
        self._manifest = json_module.loads(Path(manifest).read_bytes()) if manifest else {}
        self._previous_data_version = previous_data_version
        defaults = {
            key: each["default"] for key, each in self._manifest.get("settings", {}).items() if "default" in each
        }
        self._services = Services(defaults, plain(settings or {}), dict(stand_ins or {}))
        self._services.secrets[None].update(secrets or {})
        first = Transaction()
        changes = [{"key": key, "value": value} for key, value in plain(stored or {}).items()]
        self._services.storage.write(None, first, {"changes": changes})
        self._services.storage.commit(first)
        self.settings = self._services.settings
        self.secrets = self._services.secrets[None]
        self.jobs = self._services.jobs
        """The jobs that are set, by id. None runs until `run_job` is called."""
        self.triggered = self._services.triggered
        """The id of each job that the mod has triggered."""
        self.published = self._services.published
        """Each topic and text that the mod has published."""

    async def __aenter__(self) -> TestHost:  # noqa: PYI034 (Python 3.10 has no `Self`)
        self._folder = tempfile.TemporaryDirectory(prefix="modhost-test-")
        self.data_dir = Path(self._folder.name)
        id = self._manifest.get("id", "test")
        welcome = {
            "id": id,
            "version": self._manifest.get("version", "0.0.0"),
            "dataDir": self._folder.name,
            "baseUrl": f"http://localhost/api/mods/{id}",
        }
        self._connection = Connection(self._services, welcome)
        try:
            await self._connection.open(self._mod._definition, self._previous_data_version)
        except BaseException:
            self._folder.cleanup()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        with self._folder:
            await self._connection.close()

    @property
    def registrations(self) -> dict[str, list[Object]]:
        """What the mod serves, as the protocol has it."""
        return self._connection.registrations

    def stored(self, *, user: str | None = None) -> Object:
        """The committed keys and values of the mod, or of one user's view."""
        return {key: item.value for key, item in sorted(self._services.storage.visible(user, Transaction()).items())}

    def change_setting(self, key: str, value: Any) -> None:
        """Sets a setting as the operator would, and tells the mod."""
        self.settings[key] = plain(value)
        self._connection.peer.notify("config.changed", {"kind": "setting", "key": key})

    async def get(self, path: str, **options: Any) -> Reply:
        return await self.request("GET", path, **options)

    async def post(self, path: str, json: Any = _NO_BODY, **options: Any) -> Reply:
        return await self.request("POST", path, json, **options)

    async def put(self, path: str, json: Any = _NO_BODY, **options: Any) -> Reply:
        return await self.request("PUT", path, json, **options)

    async def patch(self, path: str, json: Any = _NO_BODY, **options: Any) -> Reply:
        return await self.request("PATCH", path, json, **options)

    async def delete(self, path: str, **options: Any) -> Reply:
        return await self.request("DELETE", path, **options)

    async def request(
        self,
        method: str,
        path: str,
        json: Any = _NO_BODY,
        *,
        body: bytes | AsyncIterable[bytes] = b"",
        headers: Mapping[str, str] | None = None,
        caller: Caller = OPERATOR,
        stream: bool = False,
        crash_before_commit: bool = False,
    ) -> Reply:
        """Calls a route. `path` may have a query. A `body` that raises an exception is an upload that breaks off.

        With `crash_before_commit`, a transactional handler's first run is lost, and it runs again.
        """
        headers = {name.lower(): value for name, value in (headers or {}).items()}
        if json is not _NO_BODY:
            body = dumps(json).encode()
            headers.setdefault("content-type", "application/json")
        try:
            route, params = self._route("routes", method, path, headers, caller)
            params["method"] = route["method"] if route["method"] != "*" else method
            parts = _limited(body, route.get("maxBodyBytes"))
            if route.get("streamBody"):
                message = Message(params | ({"bodyLength": len(body)} if isinstance(body, bytes) else {}))
            else:
                message = self._connection.peer.with_body(params, b"".join([part async for part in parts]))
            id, answer = await self._connection.call(
                "route.call", route, caller, message, upload=parts, crash_before_commit=crash_before_commit
            )
        except Fault as fault:
            return reply_to_fault(fault)
        reply = reply_with(answer.value["json"]) if "json" in answer.value else Reply(body=answer.body())
        reply.status = answer.value.get("status", 200)
        for name, value in answer.value.get("headers", {}).items():
            reply.headers[name] = value[0] if isinstance(value, list) and len(value) == 1 else value
        if "topics" in answer.value:
            subscriber = self._services.subscribers[f"stream-{id}"] = Subscriber(answer.value["topics"])
            reply.headers["content-type"], reply.parts = "text/event-stream", _events(subscriber)
        elif answer.value.get("stream") and stream:
            reply.parts = self._connection.read_stream(id)
        elif answer.value.get("stream"):
            try:
                async for part in self._connection.read_stream(id):
                    reply.body += part
            except Fault as fault:
                reply.error = f"the body broke off: {fault}"
        return reply

    async def tool(
        self, name: str, arguments: Any = None, *, caller: Caller = OPERATOR, crash_before_commit: bool = False
    ) -> Reply:
        tool, message = self._named("tools", name), Message({"name": name, "arguments": arguments or {}})
        reply = await self._call("tool.call", tool, caller, message, crash_before_commit)
        return reply if reply.error is not None else reply_with(reply.json()["json"])

    async def run_point(self, name: str, input: Any, *, caller: Caller = APPLICATION) -> Reply:
        """The mod's output. If it passes, that is the input of a chain, and else `None`. A rejection is a 422."""
        point = self._named("points", name)
        reply = await self._call("point.call", point, caller, Message({"point": name, "input": input}), False)
        if reply.error is not None:
            return Reply(500, error=reply.error)
        answer = reply.json() or {"output": input if point["mode"] == "chain" else None}
        return Reply(422, error=answer["reject"]) if "reject" in answer else reply_with(answer["output"])

    async def run_job(self, id: str, *, crash_before_commit: bool = False) -> Reply:
        """Runs a job that the mod has set, whether or not it is due."""
        if id not in self.jobs:
            raise AssertionError(f"the mod has set no job `{id}`; its jobs are {sorted(self.jobs)}")
        handler = self._named("jobs", self.jobs[id].get("handler", id))
        message = _delivery(handler, id, self.jobs[id].get("payload"))
        return await self._call("job.run", handler, Caller("scheduler"), message, crash_before_commit)

    async def emit(self, name: str, payload: Any = None, *, crash_before_commit: bool = False) -> Reply:
        """Delivers one of the application's events."""
        for handler in self.registrations.get("events", []):
            pattern = handler["name"]
            if pattern == name or pattern.endswith("*") and name.startswith(pattern[:-1]):
                message = _delivery(handler, name, payload)
                return await self._call("event.deliver", handler, APPLICATION, message, crash_before_commit)
        raise AssertionError(f"the mod does not subscribe to the event `{name}`")

    async def connect(
        self, path: str, *, caller: Caller = OPERATOR, headers: Mapping[str, str] | None = None
    ) -> TestSocket:
        """Opens a WebSocket. It raises `SocketClosed` if the client is refused."""

        async def call(method: str, fields: Object) -> Any:
            message = Message(params | fields | {"socket": client.id})
            return (await self._connection.call(method, registration, caller, message))[1].value

        client = TestSocket(str(uuid.uuid4()), call)
        try:
            lowercase = {name.lower(): value for name, value in (headers or {}).items()}
            registration, params = self._route("sockets", "GET", path, lowercase, caller)
            opening = {name: params.pop(name) for name in ("query", "headers")}
            client._apply(await call("socket.open", opening))
        except Fault as fault:
            raise SocketClosed(reply_to_fault(fault).status, str(fault)) from None
        self._services.subscribers[client.id] = client
        return client

    def _route(
        self, section: str, method: str, target: str, headers: Mapping[str, str], caller: Caller
    ) -> tuple[Object, Object]:
        path, _, query = target.partition("?")
        found = find(self.registrations.get(section, []), method, path)
        if found is None:
            raise Fault(FAILED, f"none of the mod's {section} takes {method} {path}", {"status": 404})
        route, params = found
        if not admits(route, caller):
            status = 401 if caller.kind == "anonymous" else 403
            raise Fault(FAILED, f"{route['path']} has the access `{route['access']}`", {"status": status})
        return route, {"route": route["path"], "path": path, "params": params, "query": query, "headers": headers}

    def _named(self, section: str, name: str) -> Object:
        known = {each["name"]: each for each in self.registrations.get(section, [])}
        if name not in known:
            raise AssertionError(f"the mod's {section} are {sorted(known)}, and `{name}` is not among them")
        return known[name]

    async def _call(self, method: str, registration: Object, caller: Caller, message: Message, crash: bool) -> Reply:
        try:
            _, answer = await self._connection.call(method, registration, caller, message, crash_before_commit=crash)
        except Fault as fault:
            return reply_to_fault(fault)
        return reply_with(answer.value)


def _delivery(handler: Object, name: str, payload: Any) -> Message:
    delivery = {"id": str(uuid.uuid4()), "name": name, "attempt": 1, "time": datetime.now(timezone.utc)}
    return Message({"handler": handler["name"], "delivery": delivery, "payload": payload})


async def _limited(body: bytes | AsyncIterable[bytes], limit: int | None) -> AsyncIterator[bytes]:
    length = 0
    async for part in _in_parts(body) if isinstance(body, bytes) else body:
        length += len(part)
        if limit is not None and length > limit:
            raise Fault(FAILED, f"the body is longer than the route's maxBodyBytes, {limit}", {"status": 413})
        yield part


async def _in_parts(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), _UPLOAD_PART_BYTES):
        yield body[start : start + _UPLOAD_PART_BYTES]


async def _events(subscriber: Subscriber) -> AsyncIterator[bytes]:
    while True:
        lines = re.split(r"\r\n|\r|\n", str(await subscriber.receive()))
        yield "".join([*(f"data: {line}\n" for line in lines), "\n"]).encode()
