"""A mod with a route, a tool and a setting, on the standard library alone."""

import asyncio
import itertools
import json
import os
from collections.abc import Coroutine
from typing import Any

Json = dict[str, Any]

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
COUNT = {"name": "count", "description": "Counts words.", "inputSchema": TEXT, "annotations": {"readOnlyHint": True}}
REGISTRATIONS = {"routes": [{"method": "GET", "path": "/hello/{name}"}], "tools": [COUNT]}


class Mod:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self.ids = itertools.count(1)
        self.waiting: dict[int, asyncio.Future[Json]] = {}
        self.tasks: set[asyncio.Task[Any]] = set()

    async def handle(self, method: str, params: Json) -> Json:
        match method:
            case "activate":
                return {"result": REGISTRATIONS}
            case "route.call":
                greeting = await self.ask("settings.get", {"key": "greeting"})
                return {"result": {"json": {"message": f"{greeting}, {params['params']['name']}!"}}}
            case "tool.call":
                return {"result": {"json": {"words": len(params["arguments"]["text"].split())}}}
            case "ping" | "deactivate":
                return {"result": None}
            case _:
                return {"error": {"code": -32601, "message": f"there is no method {method}"}}

    async def ask(self, method: str, params: Json) -> Any:
        """Calls the host."""
        number = next(self.ids)
        answered: asyncio.Future[Json] = asyncio.Future()
        self.waiting[number] = answered
        await self.send({"id": number, "method": method, "params": params})
        answer = await answered
        if "error" in answer:
            raise RuntimeError(answer["error"]["message"])
        return answer["result"]

    async def answer(self, request: Json) -> None:
        try:
            outcome = await self.handle(request["method"], request.get("params", {}))
        except Exception as error:  # noqa: BLE001 - a fault in one call must not end the mod
            outcome = {"error": {"code": -32000, "message": repr(error)}}
        await self.send({"id": request["id"], **outcome})

    async def send(self, message: Json) -> None:
        self.writer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        await self.writer.drain()

    def start(self, work: Coroutine[Any, Any, Any]) -> None:
        """The reader must not wait for a handler, which may itself be waiting for the host."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)


async def main() -> None:
    reader, writer = await asyncio.open_unix_connection(os.environ["MOD_SOCKET"], limit=32 * 2**20 + 1)
    mod = Mod(writer)
    mod.start(mod.ask("hello", {"protocol": 1, "token": os.environ["MOD_TOKEN"]}))
    # The host closes the socket after `deactivate`, and a mod exits when its socket closes.
    async for line in reader:
        message = json.loads(line)
        if "method" not in message:
            mod.waiting.pop(message["id"]).set_result(message)
        elif "id" in message:
            mod.start(mod.answer(message))


asyncio.run(main())
