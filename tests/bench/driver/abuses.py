"""What the bad neighbour and its callers do to a host. Each abuse returns when it has been done once."""

import json
import resource
import shutil
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import hosts
from bench import Bench, Failure

BAD = "bad"
PREFIX = f"/api/mods/{BAD}"
PATIENCE = 120
HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


@dataclass(frozen=True)
class Scene:
    bench: Bench
    host: hosts.Host
    agent_token: str
    # Closes the connections that an abuse leaves open.
    stack: ExitStack

    def times(self, count: int) -> int:
        return 2 if self.bench.options.quick else count

    def install(self, version: int = 1, **options: bool) -> None:
        steps: dict[str, object] = {f"a{n}": {"allOf": [{"$ref": f"#/$defs/a{n + 1}"}] * 2} for n in range(400)}
        fields = {
            "version": f"{version}.0.0",
            "command": ["/usr/bin/python3", "bad_mod.py"],
            "permissions": {"publicRoutes": True, "services": ["hooks"]},
            "settings": {"count": {"$defs": steps | {"a400": {"type": "integer"}}, "$ref": "#/$defs/a0"}},
            "timeouts": {"callMs": 10_000},
        }
        folder = hosts.package(self.bench, BAD, fields)
        shutil.copy(Path(__file__).with_name("bad_mod.py"), folder)
        (folder / "options.json").write_text(json.dumps(options))
        self.host.install(folder)

    def send(self, method: str, path: str, body: bytes = b"", headers: Mapping[str, str] = {}) -> int:
        """Returns 0 if the host refused it before it was all sent."""
        with self.host.connect() as connection, suppress(OSError, HTTPException):
            connection.request(method, path, body, HEADERS | dict(headers))
            response = connection.getresponse()
            response.read()
            return response.status
        return 0

    def open_session(self) -> dict[str, str]:
        agent = {"Authorization": f"Bearer {self.agent_token}"}
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": BAD, "version": "1"}}
        opening = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
        with self.host.connect() as connection:
            connection.request("POST", "/mcp", opening, HEADERS | agent)
            return agent | {"Mcp-Session-Id": connection.getresponse().getheader("mcp-session-id", "")}

    def at_once(self, count: int, request: Callable[[], object]) -> None:
        with ThreadPoolExecutor(self.times(count)) as pool:
            list(pool.map(lambda _: request(), range(self.times(count))))

    def call_tool(self, count: int, arguments: object) -> None:
        params = {"name": f"{BAD}__work", "arguments": arguments}
        call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, separators=(",", ":"))
        body = call.encode()
        sessions = [self.open_session() for _ in range(self.times(count))]

        def request() -> None:
            if self.send("POST", "/mcp", body, sessions.pop()) not in (0, 200, 503):
                raise Failure("a tool call did not reach its check")

        self.at_once(count, request)

    def leave_open(self, count: int, path: str) -> None:
        for _ in range(self.times(count)):
            link = self.stack.enter_context(socket.create_connection(("127.0.0.1", self.host.port), PATIENCE))
            link.sendall(f"GET {PREFIX}{path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            link.recv(12)

    def burst(self, method: str, count: int) -> None:
        self.host.ask(f"{PREFIX}/burst", {"method": method, "count": self.times(count)})


def listeners(scene: Scene) -> None:
    # The driver and the host each need a descriptor for every one.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    scene.leave_open(min(40_960, most * 7 // 10), "/events")


def uploads(scene: Scene) -> None:
    body = b" " * 16_000_000 + b"{}"
    scene.at_once(100, lambda: scene.send("POST", f"{PREFIX}/work", body))


def fatal_requests(scene: Scene) -> None:
    for _ in range(scene.times(120)):
        scene.send("POST", f"{PREFIX}/crash")


def bad_releases(scene: Scene) -> None:
    for version in range(2, 2 + scene.times(10)):
        scene.install(version, crashes=True)
        if scene.send("GET", f"{PREFIX}/work") != 200:
            raise Failure("a bad release was not taken back")


def deadlock(scene: Scene) -> None:
    scene.send("POST", f"{PREFIX}/deadlock")
    if not scene.bench.options.quick:
        scene.at_once(240, lambda: scene.send("GET", f"{PREFIX}/work"))


HUNG_HOOK = "A hung hook, around the healthy mod's MCP calls"
ABUSES: dict[str, Callable[[Scene], object]] = {
    "None": lambda scene: None,
    "20 calls with 2.5 million letters, under a password pattern": lambda scene: scene.call_tool(
        20, {"phrase": "a" * 2_500_000}
    ),
    "20 writes of a setting under a 400-level `allOf`": lambda scene: scene.burst("settings.set", 20),
    "10 calls with 8 million wrong items": lambda scene: scene.call_tool(
        10, {"tags": [0] * (scene.times(8_000) * 1000)}
    ),
    "2,500 unread answers of 8 MB": lambda scene: scene.leave_open(2500, "/large"),
    "640 replacements of 1,000 tools": lambda scene: scene.burst("registrations.replace", 640),
    "1,000 lists of 30 MB of settings": lambda scene: scene.burst("settings.list", 1000),
    "As many listeners as descriptors allow, up to 40,960": listeners,
    "100 uploads of 16 MB at once": uploads,
    "120 fatal requests": fatal_requests,
    "10 releases that crash at each call": bad_releases,
    "240 calls into a deadlock": deadlock,
    HUNG_HOOK: lambda scene: None,
    "An answer of 400 MB": lambda scene: scene.send("GET", f"{PREFIX}/large?{scene.times(50)}"),
}
