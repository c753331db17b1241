"""One end of a JSON-RPC connection, with attachments and cancellation."""

import asyncio
import base64
import itertools
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ._json import Object, dumps, present

FAILED = -32000
CONFLICT = -32001
TOO_LARGE = -32002
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
# The host limits the length of its messages, so the reader needs no limit of its own.
READ_LIMIT = 1 << 40
_WORTH_ATTACHING = 4096
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[][{}]|[^][{}"]+')


class Fault(Exception):
    """A JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data: Object = data if isinstance(data, dict) else {}


@dataclass
class Message:
    """A request's parameters or an answer's result, with any bytes that are attached."""

    value: Any = None
    attached: bytes | None = None

    def body(self) -> bytes:
        if self.attached is not None:
            return self.attached
        if "json" in self.value:
            return dumps(self.value["json"]).encode()
        if "base64" in self.value:
            return base64.b64decode(self.value["base64"])
        return str(self.value.get("text", "")).encode()


class Peer:
    def __init__(
        self,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        on_request: Callable[[int, str, Message], Awaitable[Message]],
        on_notification: Callable[[str, Object], None],
    ) -> None:
        self._reader, self._writer = streams
        self._on_request = on_request
        self._on_notification = on_notification
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Message]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self.max_bytes = READ_LIMIT
        self.attaches = False

    def with_body(self, fields: Object, body: bytes) -> Message:
        if self.attaches and len(body) >= _WORTH_ATTACHING:
            return Message(fields, body)
        return Message(fields | {"base64": base64.b64encode(body).decode()} if body else fields)

    def next_id(self) -> int:
        return next(self._ids)

    async def ask(self, method: str, params: Message, id: int | None = None) -> Message:
        if self._writer.is_closing():
            raise Fault(FAILED, "the connection is closed")
        id = id or self.next_id()
        self._send({"id": id, "method": method, "params": params.value}, params.attached)
        answer: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._waiting[id] = answer
        try:
            return await answer
        finally:
            if self._waiting.pop(id, None):
                self.notify("$/cancel", {"id": id})

    def notify(self, method: str, params: Object) -> None:
        """A notification that is too long is dropped."""
        with suppress(Fault):
            self._send({"method": method, "params": params})

    def close(self) -> None:
        """What has been sent is still written."""
        self._writer.close()

    async def run(self) -> None:
        """Returns once the connection is closed."""
        try:
            while (line := await self._reader.readline()).endswith(b"\n"):
                await self._receive(line)
        except (ConnectionError, asyncio.IncompleteReadError):
            pass
        finally:
            self.close()
            for task in self._serving.values():
                task.cancel()
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_exception(Fault(FAILED, "the connection is closed"))

    def _send(self, fields: Object, attached: bytes | None = None) -> None:
        head = present(jsonrpc="2.0", attached=None if attached is None else len(attached))
        # A lone surrogate is no UTF-8. As a question mark in a request, it could name another key or topic.
        is_request = "id" in fields and "method" in fields
        try:
            line = dumps(head | fields).encode(errors="strict" if is_request else "replace") + b"\n"
        except UnicodeEncodeError:
            raise Fault(INVALID_PARAMS, "a text has a lone surrogate, which is not Unicode") from None
        size = len(line) + len(attached or b"")
        if size > self.max_bytes:
            raise Fault(TOO_LARGE, f"the message has {size} bytes, and the limit is {self.max_bytes}; send it in parts")
        if not self._writer.is_closing():
            self._writer.write(line + (attached or b""))

    async def _receive(self, line: bytes) -> None:
        unreadable = None
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError):
            # A caller's JSON may be valid and still beyond Python's limits. That must fail only its own call.
            fields = json.loads(_without_nested_values(line))
            unreadable = "the JSON is nested too deeply, or has a number with too many digits"
        attached = await self._reader.readexactly(fields["attached"]) if "attached" in fields else None
        id, method, params = fields.get("id"), fields.get("method"), fields.get("params") or {}
        if method is None:
            answer = self._waiting.pop(id, None)
            if answer is None or answer.done():
                return
            if unreadable:
                answer.set_exception(Fault(FAILED, unreadable))
            elif error := fields.get("error"):
                answer.set_exception(Fault(error["code"], error["message"], error.get("data")))
            else:
                answer.set_result(Message(fields.get("result"), attached))
        elif id is None:
            if method == "$/cancel" and params.get("id") in self._serving:
                self._serving[params["id"]].cancel()
            self._on_notification(method, params)
        elif unreadable:
            self._send_fault(id, Fault(INVALID_PARAMS, unreadable, {"status": 400}))
        else:
            self._serving[id] = asyncio.create_task(self._serve(id, method, Message(params, attached)))
            self._serving[id].add_done_callback(lambda task: self._served(id, task))

    async def _serve(self, id: int, method: str, params: Message) -> None:
        try:
            answer = await self._on_request(id, method, params)
            self._send({"id": id, "result": answer.value}, answer.attached)
        except Fault as fault:
            self._send_fault(id, fault)
        except Exception as error:
            self._send_fault(id, Fault(FAILED, f"{type(error).__name__}: {error}"))

    def _served(self, id: int, task: asyncio.Task[None]) -> None:
        self._serving.pop(id, None)
        if task.cancelled():
            self._send_fault(id, Fault(FAILED, "the call was cancelled"))

    def _send_fault(self, id: int, fault: Fault) -> None:
        self._send({"id": id, "error": present(code=fault.code, message=str(fault)[:16384], data=fault.data or None)})


def _without_nested_values(line: bytes) -> bytes:
    """The message's own fields, with `null` in place of each object or list in them."""
    depth, kept = 0, []
    for match in _TOKEN.finditer(line):
        token = match[0]
        depth += token in (b"{", b"[")
        if depth <= 1:
            kept.append(token)
        depth -= token in (b"}", b"]")
        if depth == 1 and token in (b"}", b"]"):
            kept.append(b"null")
    return b"".join(kept)
