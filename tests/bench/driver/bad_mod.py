"""The mod of the row `neighbour`. It speaks the protocol itself, so that it can abuse the host."""

import json
import os
import socket
import threading
from pathlib import Path
from typing import Any

OPTIONS = json.loads(Path("options.json").read_text())
LARGE = b"x" * (8 << 20)
PASSWORD = r"(?=.*[A-Z])(?=.*\d).{8,}"
ROUTES = ["GET /large", "GET /events", "GET /work", "POST /work", "POST /crash", "POST /deadlock", "POST /burst"]

link = socket.socket(socket.AF_UNIX)
writing = threading.Lock()
is_deadlocked = False


def send(*parts: bytes) -> None:
    with writing:
        for part in parts:
            link.sendall(part)


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n"


def registrations(extra_tools: int = 0) -> dict[str, Any]:
    properties = {"phrase": {"pattern": PASSWORD}, "tags": {"items": {"type": "string"}}}
    wide = {f"p{n}": {"type": "string", "description": "x" * 50} for n in range(40)}
    schemas = {"work": properties} | {f"t{n}": wide for n in range(extra_tools)}
    return {
        "routes": [dict(zip(("method", "path"), route.split()), access="public") for route in ROUTES],
        "tools": [{"name": name, "inputSchema": {"type": "object", "properties": p}} for name, p in schemas.items()],
        "hooks": {"before": {"timeoutMs": 1000}} if OPTIONS.get("hooks") else {},
    }


def burst(method: str, count: int) -> None:
    params: dict[str, Any] = {}
    if method == "registrations.replace":
        params = registrations(999)
    elif method == "settings.set":
        params = {"key": "count", "value": "not a number"}
    else:
        for key in range(30):
            send(encode({"id": "set", "method": "settings.set", "params": {"key": str(key), "value": "x" * 10**6}}))
    request = encode({"id": "burst", "method": method, "params": params})
    for _ in range(count):
        send(request)


def route(number: int, call: dict[str, Any]) -> None:
    global is_deadlocked
    if call["route"] == "/crash" or OPTIONS.get("crashes"):
        os._exit(3)
    if is_deadlocked:
        return
    is_deadlocked = call["route"] == "/deadlock"
    if call["route"] == "/large":
        text = [LARGE] * int(call["query"] or 1)
        return send(b'{"jsonrpc":"2.0","id":%d,"result":{"text":"' % number, *text, b'"}}\n')
    if call["route"] == "/burst":
        threading.Thread(target=burst, kwargs=call["json"], daemon=True).start()
    events = {"stream": True, "text": ": open\n\n", "headers": {"content-type": "text/event-stream"}}
    send(encode({"id": number, "result": events if call["route"] == "/events" else {"json": None}}))


def main() -> None:
    link.connect(os.environ["MOD_SOCKET"])
    hello = {"protocol": 1, "token": os.environ["MOD_TOKEN"], "features": ["streams"]}
    send(encode({"id": 0, "method": "hello", "params": hello}))
    for line in link.makefile("rb", 1 << 20):
        # Answers are long, and of no interest.
        if b'"method"' not in line[:60]:
            continue
        message = json.loads(line)
        if message["method"] == "route.call":
            route(message["id"], message["params"])
        elif "id" in message and message["method"] not in ("stream.read", "hook.before"):
            result = registrations() if message["method"] == "activate" else {"json": None}
            send(encode({"id": message["id"], "result": result}))


if __name__ == "__main__":
    main()
