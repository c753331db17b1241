"""Records what passes between the host and the SDK's `witness`, by standing between them."""

import json
import select
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from serving import BINARIES, FOLDER, Host, Json, write_lines

ROUTES, API = "/api/mods/witness", "/api/v1/mods/witness"
METHODS = {
    *["hello", "activate", "route.call", "tool.call", "stream.read", "ping", "deactivate", "registrations.replace"],
    *["$/cancel", "$/progress", "log", "config.changed"],
    *["settings.get", "settings.set", "settings.delete", "settings.list"],
    *["secrets.get", "secrets.set", "secrets.has", "secrets.clear"],
}
PLACEHOLDERS = {"token": "token", "dataDir": "/srv/modhost/mods/mod-data/witness", "baseUrl": f"http://host{ROUTES}"}


class Tap:
    def __init__(self, host: Host, scratch: Path) -> None:
        self.host, self.scratch = host, scratch
        self.lines: list[Json] = []
        self.sides: dict[str, socket.socket] = {}
        self.by_hand: set[int] = set()
        self.relay = listen(host.root / "mods/mod-data/witness/wire")

    def step(self, line: str, body: Any = None, status: int = 200, then: str | None = None) -> None:
        """Records a request, and the messages up to its answer and to one with the method `then`."""
        start = len(self.lines)
        with ThreadPoolExecutor() as pool:
            exchange = pool.submit(self.host.exchange, line, body, status)
            if not self.sides:
                self.connect()
            self.pump(lambda: exchange.done() and (then is None or then in self.methods(start)))
        self.lines.insert(start, exchange.result())

    def say(self, **message: Any) -> None:
        """Sends the host what the SDK has no way to send."""
        start, message = len(self.lines), {"jsonrpc": "2.0", **message}
        self.lines.append({"from": "mod", "message": message, "byHand": True})
        self.sides["host"].sendall(json.dumps(message).encode() + b"\n")
        if "id" in message:
            self.by_hand.add(message["id"])
            self.pump(lambda: any(line.get("byHand") for line in self.lines[start + 1 :]))

    def methods(self, start: int = 0) -> set[str]:
        return {line.get("message", {}).get("method") for line in self.lines[start:]}

    def connect(self) -> None:
        self.sides["host"] = self.relay.accept()[0]
        env = {"MOD_SOCKET": str(self.scratch / "sdk"), "MOD_TOKEN": read_line(self.sides["host"]).decode().strip()}
        with listen(self.scratch / "sdk") as listener:
            self.witness = subprocess.Popen([BINARIES / "witness"], env=env)
            self.sides["mod"] = listener.accept()[0]

    def pump(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 60
        while (ready := select.select(list(self.sides.values()), [], [], 0.1)[0]) or not is_done():
            assert time.monotonic() < deadline, f"the conversation stalled after {self.lines[-1]}"
            if ready:
                self.pass_on("host" if ready[0] is self.sides["host"] else "mod")

    def pass_on(self, side: str) -> None:
        if not (text := read_line(self.sides[side])):
            while self.sides:
                self.sides.popitem()[1].close()
            return
        message = json.loads(text, object_hook=without_this_machine)
        if message.get("method") == "hello":
            # A recording holds only lines, and with this feature every request has an attachment.
            message["params"]["features"].remove("headerLines")
            sent = json.loads(text)
            sent["params"]["features"].remove("headerLines")
            text = json.dumps(sent).encode() + b"\n"
        if side == "host" and "method" not in message and message["id"] in self.by_hand:
            self.lines.append({"from": side, "message": message, "byHand": True})
        elif message.get("method") == "ping" and "ping" in self.methods():
            self.sides["host"].sendall(b'{"jsonrpc": "2.0", "id": %d, "result": null}\n' % message["id"])
        else:
            self.lines.append({"from": side, "message": message})
            self.sides["mod" if side == "host" else "host"].sendall(text)


def record(scratch: Path, out: Path) -> None:
    host = Host(scratch / "wire")
    relay = shutil.copytree(FOLDER / "mods/relay", out / "relay")
    host.cli("install", str(relay))
    (host.root / "modhost.toml").write_text("sandbox = 'off'\n")
    tap = Tap(host, scratch)
    with host.serving():
        tap.step(f"POST {API}/enable", then="ping")
        tap.step(f"POST {ROUTES}/echo/a%20b?page=2", {"text": "漢\n", "number": 2**63 - 1})
        tap.step(f"PUT {ROUTES}/bytes", b"plain text", status=201)
        tap.step(f"PUT {ROUTES}/bytes", b"\0\1\2\3", status=201)
        tap.step(f"GET {ROUTES}/teapot", status=418)
        tap.step(f"GET {ROUTES}/stream")
        tap.step(f"POST {API}/tools/add", {"a": 2, "b": 3})
        tap.step(f"POST {API}/tools/wait", {}, status=504, then="$/cancel")
        tap.step(f"PUT {API}/settings/greeting", "Ahoy", then="log")
        tap.step(f"POST {ROUTES}/settings")
        tap.step(f"POST {ROUTES}/secrets")
        tap.say(id=9001, method="registrations.replace", params={"routes": [{"method": "GET", "path": "/only"}]})
        tap.say(method="$/cancel", params={"id": 9001})
        tap.say(id=9002, method="no.such.method", params={})
        tap.step(f"GET {ROUTES}/teapot", status=404)
        tap.step(f"POST {API}/disable")
    assert tap.witness.wait() == 0
    assert METHODS <= tap.methods(), METHODS - tap.methods()
    write_lines(out / "conversation.jsonl", tap.lines)


def without_this_machine(fields: Json) -> Json:
    if "headers" in fields and "route" in fields:
        fields["headers"] = {name: fields["headers"][name] for name in ["content-type", "x-trace"]}
    return fields | {name: PLACEHOLDERS[name] for name in PLACEHOLDERS if name in fields}


def listen(path: Path) -> socket.socket:
    path.parent.mkdir(parents=True, exist_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.settimeout(60)
    listener.bind(str(path))
    listener.listen()
    return listener


def read_line(side: socket.socket) -> bytes:
    """With no buffer, which `select` would not see into."""
    line = b""
    while not line.endswith(b"\n") and (byte := side.recv(1)):
        line += byte
    return line
