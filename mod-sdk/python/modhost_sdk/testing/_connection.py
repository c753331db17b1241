"""The host's end of a connection to a mod in the same process."""

import asyncio
import socket
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Any

from .._definition import Definition
from .._instance import FEATURES, Instance
from .._json import Object
from .._peer import FAILED, READ_LIMIT, Fault, Message, Peer
from ..call import Caller
from ._services import Served, Services
from ._storage import Transaction

_MAX_MESSAGE_BYTES = 16 << 20
_CALL_MS = 30_000


class Connection:
    def __init__(self, services: Services, welcome: Object) -> None:
        self._services = services
        self._welcome = welcome | {"protocol": 1, "features": FEATURES, "maxMessageBytes": _MAX_MESSAGE_BYTES}
        self._uploads: dict[int, AsyncIterator[bytes]] = {}
        self._broken_uploads: dict[int, Fault] = {}
        # Transactions run one at a time, which makes them serializable.
        self._turn = asyncio.Lock()
        self.registrations: dict[str, list[Object]] = {}

    async def open(self, definition: Definition, previous_data_version: int | None) -> None:
        ends = [await asyncio.open_unix_connection(sock=end, limit=READ_LIMIT) for end in socket.socketpair()]
        self.peer = Peer(ends[0], self._on_request, lambda method, params: None)
        self.peer.attaches = True
        self._instance = Instance(definition, ends[1])
        self._tasks = [asyncio.create_task(self.peer.run()), asyncio.create_task(self._instance.serve("test"))]
        try:
            activate = Message({"previousDataVersion": previous_data_version})
            self.registrations = (await self.peer.ask("activate", activate)).value
        except Fault as fault:
            await self._disconnect()
            raise AssertionError(f"the mod did not start: {fault}") from None

    async def close(self) -> None:
        try:
            await self.peer.ask("deactivate", Message({}))
        except Fault as fault:
            raise AssertionError(f"the mod did not stop cleanly: {fault}") from None
        finally:
            await self._disconnect()

    async def call(
        self,
        method: str,
        registration: Object,
        caller: Caller,
        message: Message,
        *,
        upload: AsyncIterator[bytes] | None = None,
        crash_before_commit: bool = False,
    ) -> tuple[int, Message]:
        """The call's id, and its answer."""
        if not registration.get("transactional"):
            if crash_before_commit:
                raise AssertionError("crash_before_commit is for a handler that takes a Tx")
            return await self._deliver(method, registration, caller, message, None, upload)
        async with self._turn:
            if crash_before_commit:
                await self._deliver(method, registration, caller, message, Transaction(), None)
            transaction = Transaction()
            id, answer = await self._deliver(method, registration, caller, message, transaction, None)
            if method != "route.call" or answer.value.get("status", 200) < 400:
                self._services.storage.commit(transaction)
            return id, answer

    async def read_stream(self, id: int) -> AsyncIterator[bytes]:
        try:
            while True:
                part = await self.peer.ask("stream.read", Message({"id": id}))
                if body := part.body():
                    yield body
                if part.value.get("done"):
                    return
        finally:
            self.peer.notify("$/cancel", {"id": id})

    async def _deliver(
        self,
        method: str,
        registration: Object,
        caller: Caller,
        message: Message,
        transaction: Transaction | None,
        upload: AsyncIterator[bytes] | None,
    ) -> tuple[int, Message]:
        id = self.peer.next_id()
        served = self._services.calls[id] = Served(caller.user, transaction)
        if upload:
            self._uploads[id] = upload
        timeout = registration.get("timeoutMs", _CALL_MS)
        params = message.value | {"caller": asdict(caller), "requestId": f"request-{id}", "timeoutMs": timeout}
        try:
            asking = self.peer.ask(method, Message(params, message.attached), id)
            return id, await asyncio.wait_for(asking, timeout / 1000)
        except asyncio.TimeoutError:
            raise Fault(FAILED, f"the mod did not answer within {timeout} ms", {"status": 504}) from None
        finally:
            served.has_ended = True
            # The caller gets this error, whatever the mod answers.
            if id in self._broken_uploads:
                raise self._broken_uploads.pop(id)

    async def _on_request(self, id: int, method: str, message: Message) -> Message:
        if method == "hello":
            return Message(self._welcome)
        if method == "body.read":
            return await self._read_upload(message.value["id"])
        result: Any = await self._services.answer(method, message.value)
        return Message(result)

    async def _read_upload(self, id: int) -> Message:
        try:
            part = await anext(self._uploads[id], None)
        except Exception as error:
            fault = (
                error if isinstance(error, Fault) else Fault(FAILED, f"the body broke off: {error}", {"status": 400})
            )
            self._broken_uploads[id] = fault
            raise fault from None
        return self.peer.with_body({"done": part is None}, part or b"")

    async def _disconnect(self) -> None:
        self.peer.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._instance.end_tasks()
