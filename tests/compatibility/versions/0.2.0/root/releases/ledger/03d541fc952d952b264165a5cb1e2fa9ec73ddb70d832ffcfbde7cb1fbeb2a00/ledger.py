"""The mod of the recorded roots. Its tool `state` shows all that a host keeps for it."""

import json
import os
import socket
from pathlib import Path
from typing import Any

TOOLS = [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in ["state", "audit"]]
JOB = {"id": "close-books", "at": "2999-01-01T00:00:00Z", "payload": {"year": 2998}}
BOOK = Path(os.environ["HOME"], "books", "entries.txt")

connection = socket.socket(socket.AF_UNIX)
connection.connect(os.environ["MOD_SOCKET"])
lines = connection.makefile(encoding="utf-8")
requests: list[Any] = []


def send(**message: Any) -> None:
    connection.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def receive() -> Any:
    return json.loads(lines.readline() or os._exit(0))


def ask(method: str, **params: Any) -> Any:
    send(id=1, method=method, params=params)
    while "method" in (message := receive()):
        requests.append(message)
    return message["result"]


def handle(method: str, params: Any) -> Any:
    if method == "activate":
        if not BOOK.exists():
            BOOK.parent.mkdir()
            BOOK.write_text("opened\n")
            ask("scheduler.set", **JOB)
            ask("storage.write", changes=[{"key": "balance", "value": {"cents": 1250}}])
        if params.get("previousDataVersion"):
            BOOK.write_text(BOOK.read_text() + "migrated\n")
            ask("settings.set", key="migrated", value=True)
            ask("storage.write", changes=[{"key": "balance", "value": {"amount": "12.50"}}])
        return {"tools": TOOLS, "jobs": [{"name": JOB["id"]}]}
    if method == "tool.call":
        values = {"settings": ask("settings.list"), "secret": ask("secrets.get", key="bank")}
        balance = ask("storage.get", key="balance")["value"]
        return {"json": {"version": version, "book": BOOK.read_text(), "balance": balance, **values}}
    return None


version = ask("hello", protocol=1, token=os.environ["MOD_TOKEN"], features=["scheduler", "storage"])["version"]
while True:
    request = requests.pop(0) if requests else receive()
    if "id" in request:
        send(id=request["id"], result=handle(request["method"], request.get("params", {})))
