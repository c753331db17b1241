"""Drives the official Python client: one JSON command a line on standard input, one JSON answer a line on standard
output. `client.mjs` takes the same commands."""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

# Whichever Python starts this, the one that `install` set up runs it.
if Path(sys.prefix).resolve() != (VENV := (Path(__file__).resolve().parents[3] / "target/mcp-peers/python").resolve()):
    os.execv(VENV / "bin/python", [str(VENV / "bin/python"), *sys.argv])

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel

Json = dict[str, Any]

MODERN = "2026-07-28"


class Changes:
    """Counts changes to the list of tools."""

    def __init__(self) -> None:
        self.count = 0

    async def see(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.count += 1


async def sample(context: object, params: types.CreateMessageRequestParams) -> types.CreateMessageResult:
    first = params.messages[0].content_as_list[0]
    words = first.text if isinstance(first, types.TextContent) else ""
    return types.CreateMessageResult(
        role="assistant", model="echo", content=types.TextContent(text=f"sampled: {words}")
    )


async def decline(context: object, params: object) -> types.ElicitResult:
    return types.ElicitResult(action="decline")


async def connect(stack: AsyncExitStack, modern: bool, target: list[str], changes: Changes) -> Client:
    server: Any
    if target[0] == "--":
        server = StdioServerParameters(command=target[1], args=target[2:], env=dict(os.environ))
    else:
        token = os.environ.get("MODHOST_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Streams stay open for long, and no proxy setting may send the token elsewhere.
        http = httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(30, read=None), trust_env=False)
        server = streamable_http_client(target[0], http_client=await stack.enter_async_context(http))
    client = Client(
        server,
        # Naming the revision here would skip `server/discover`.
        mode="auto" if modern else "legacy",
        read_timeout_seconds=60,
        sampling_callback=sample,
        elicitation_callback=decline,
        message_handler=changes.see,
    )
    await stack.enter_async_context(client)
    if modern:
        if client.protocol_version != MODERN:
            raise RuntimeError(f"the client fell back to {client.protocol_version}")
        if (tools := client.server_capabilities.tools) and tools.list_changed:
            await stack.enter_async_context(client.listen(tools_list_changed=True))
    return client


async def all_pages(fetch: Callable[..., Awaitable[Any]], kind: str, field: str) -> list[str]:
    found: list[str] = []
    cursor = None
    while True:
        page = await fetch(cursor=cursor)
        found += [str(getattr(item, field)) for item in getattr(page, kind)]
        if (cursor := page.next_cursor) is None:
            return found


def as_sent(result: BaseModel) -> Json:
    return result.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def call(client: Client, command: Json) -> Json:
    seen: list[float] = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        # As JavaScript prints it, so that both drivers give one answer.
        seen.append(int(progress) if progress == int(progress) else progress)

    result = await client.call_tool(command["name"], command.get("arguments"), progress_callback=note)
    return {"result": as_sent(result), "progress": seen}


async def obey(client: Client, changes: Changes, command: Json) -> Json:
    match command["do"]:
        case "tools":
            return {"result": await all_pages(client.list_tools, "tools", "name")}
        case "definitions":
            return {"result": as_sent(await client.list_tools())["tools"]}
        case "prompts":
            return {"result": await all_pages(client.list_prompts, "prompts", "name")}
        case "resources":
            return {"result": await all_pages(client.list_resources, "resources", "uri")}
        case "call":
            return await call(client, command)
        case "prompt":
            return {"result": as_sent(await client.get_prompt(command["name"], command.get("arguments")))}
        case "read":
            return {"result": as_sent(await client.read_resource(command["uri"]))}
        case "changes":
            return {"result": changes.count}
    raise ValueError(f"no such command: {command['do']}")


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(describe(each) for each in error.exceptions)
    return str(error) or type(error).__name__


def say(answer: Json) -> None:
    print(json.dumps(answer), flush=True)


async def serve(modern: bool, target: list[str]) -> None:
    changes = Changes()
    async with AsyncExitStack() as stack:
        client = await connect(stack, modern, target, changes)
        say({"revision": client.protocol_version, "instructions": client.instructions})
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            try:
                say(await obey(client, changes, json.loads(line)))
            except Exception as error:  # noqa: BLE001 - any failure is an answer.
                say({"error": describe(error)})


def main() -> None:
    match sys.argv[1:]:
        case ["legacy" | "modern" as era, *target] if len(target) >= (2 if target[:1] == ["--"] else 1):
            try:
                asyncio.run(serve(era == "modern", target))
            except Exception as error:  # noqa: BLE001 - any failure is an answer.
                say({"error": describe(error)})
                sys.exit(1)
        case _:
            print("usage: python client.py legacy|modern (URL | -- COMMAND ARGUMENT...)", file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
