"""The mod that `black_box/sdks` tries, on the Python SDK. It is the same mod as `../scenario.rs`."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import fastapi
from fastapi.responses import PlainTextResponse, StreamingResponse
from modhost_sdk import Body, Call, Caller, Client, Collection, Host, Job, Mod, Refusal, Reject, Response, Tx, Upload

ORDERS = Collection("orders", int, str)

mod = Mod()


@mod.get("/items/{id}")
async def item(call: Call, id: int, limit: int | None = None) -> dict[str, Any]:
    return {"id": id, "limit": limit, "caller": call.caller.kind, "own": call.headers.get("x-own")}


@mod.post("/echo")
async def echo(body: Any) -> Any:
    return body


@mod.get("/teapot")
async def teapot() -> None:
    raise Refusal(418, "short and stout")


@mod.get("/broken")
async def broken() -> None:
    raise RuntimeError("a private detail")


@mod.get("/bytes")
async def picture() -> Response:
    return Response(bytes(range(256)), "image/png", status=201, headers={"x-own": "é"})


@mod.tool()
async def add(a: int, b: int) -> dict[str, int]:
    return {"sum": a + b}


@mod.get("/values")
async def values(host: Host) -> dict[str, Any]:
    key = await host.secrets.get("key")
    return {"greeting": await host.settings.get("greeting"), "keyLength": None if key is None else len(key)}


@mod.put("/greeting")
async def set_greeting(host: Host, greeting: Body[str]) -> None:
    await host.settings.set("greeting", greeting)


@mod.put("/kv/{key}")
async def put_value(host: Host, key: str, value: Any) -> None:
    await host.storage.put(key, value)


@mod.get("/kv/{key}")
async def get_value(host: Host, key: str) -> Any:
    return await host.storage.get(key)


@mod.get("/kv")
async def keys(host: Host) -> list[str]:
    page = await host.storage.list("k", reverse=True, limit=2)
    return [item.key for item in page.items]


@mod.post("/visits", access="user")
async def visit(tx: Tx) -> int:
    visits = (await tx.for_user().get("visits", int) or 0) + 1
    await tx.for_user().put("visits", visits)
    return visits


@dataclass
class Order:
    # What the handler does after its writes.
    fate: str


@mod.post("/orders")
async def place(tx: Tx, host: Host, order: Order) -> int:
    id = await tx.next_id(ORDERS)
    await tx.collection(ORDERS).put(id, "placed")
    await tx.schedule(Job(f"ship-{id}", handler="ship", payload=id))
    await host.sockets.publish("orders", f"{id} {order.fate}")
    crashed = host.data_dir / "crashed"
    if order.fate == "crash" and not crashed.exists():
        crashed.touch()
        os._exit(3)
    if order.fate == "refuse":
        raise Refusal(400, "no")
    return id


@mod.get("/orders")
async def orders(host: Host) -> list[str]:
    return await host.storage.collection(ORDERS).all()


@mod.job()
async def ship(tx: Tx, id: int) -> None:
    await tx.collection(ORDERS).put(id, "shipped")


@mod.on_event("order.paid")
async def paid(host: Host, payload: Any) -> None:
    await host.storage.put("paid", payload)


@mod.extend("title")
async def tidy(title: str) -> str | None:
    trimmed = title.strip()
    if trimmed == "bad":
        raise Reject("not that title")
    return trimmed if trimmed != title else None


live = mod.socket("/live/{room}", access="user", idempotent=True)


@live.on_open
async def join(client: Client, room: str, deny: bool = False) -> None:
    if deny:
        raise Refusal(403, "not this room")
    client.subscribe(room)
    client.state = 0


@live.on_message
async def answer(host: Host, caller: Caller, client: Client, room: str, message: str | bytes) -> str | bytes:
    client.state += 1
    if isinstance(message, bytes):
        return message[::-1]
    command, _, rest = message.partition(" ")
    match command:
        case "say":
            await host.sockets.publish(room, rest)
        case "tell":
            await host.sockets.send(rest, "psst")
        case "join":
            client.subscribe(rest)
        case "bye":
            await host.sockets.close(client.id, 4001, "as asked")
        case "id":
            return client.id
        case "who":
            return caller.id or ""
        case "refuse":
            raise Refusal(400, "not that")
        case "fail":
            raise RuntimeError("a private detail")
    return f"{client.state} {message}"


@live.on_close
async def leave(host: Host, client: Client) -> None:
    await host.storage.put("closed", [client.close_code, client.state])


@mod.get("/events/{room}")
async def events(room: str) -> Response:
    return Response.topics(room)


@mod.put("/upload", max_body_bytes=1 << 30)
@mod.put("/small", max_body_bytes=100_000)
async def measure(upload: Upload) -> dict[str, int | None]:
    length, last = 0, None
    async for part in upload:
        length, last = length + len(part), part[-1]
    return {"length": length, "last": last}


app = fastapi.FastAPI()
mod.mount("/app", app, access="user", max_body_bytes=1 << 30)


@app.middleware("http")
async def mark(
    request: fastapi.Request, call_next: Callable[[fastapi.Request], Awaitable[fastapi.Response]]
) -> fastapi.Response:
    response = await call_next(request)
    response.headers["x-layer"] = "seen"
    return response


@app.get("/", response_class=PlainTextResponse)
async def root() -> str:
    return "the root"


@app.get("/hello/{name}")
def hello(name: str, request: fastapi.Request) -> dict[str, str | None]:
    return {"name": name, "user": request.state.caller.user}


@app.get("/cookies")
async def cookies(request: fastapi.Request) -> fastapi.Response:
    response = PlainTextResponse(request.headers.get("cookie", ""))
    response.set_cookie("a", "1")
    response.set_cookie("b", "2", domain="localhost", httponly=True)
    return response


@app.post("/echo")
async def echo_parts(request: fastapi.Request) -> fastapi.Response:
    return StreamingResponse(request.stream())


if __name__ == "__main__":
    mod.run()
