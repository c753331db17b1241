"""`modhost serve` with its default configuration, operated through its API."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import processes
from bench import Bench, Build, Failure, note
from load import Endpoint

MOD = "bench"
# A host with thousands of mods may take this long to start, or to answer.
PATIENCE = 600


@dataclass(frozen=True)
class Host:
    child: processes.Child
    port: int
    token: str

    @property
    def routes(self) -> Endpoint:
        return Endpoint(self.port, (self.child,), f"/api/mods/{MOD}", self.token)

    def connect(self) -> "closing[HTTPConnection]":
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def ask_on(self, connection: HTTPConnection, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        connection.request(method, path, data, headers)
        response = connection.getresponse()
        text = response.read()
        if response.status != 200:
            raise Failure(f"{method} {path} got {response.status}: {text[:400]!r}")
        return json.loads(text)

    def ask(self, path: str, body: object = None) -> Any:
        with self.connect() as connection:
            return self.ask_on(connection, path, body)

    def install(self, folder: Path) -> None:
        self.ask("/api/v1/mods", {"source": str(folder), "enable": True})
        shutil.rmtree(folder)

    def mod_process(self, pid: int) -> processes.Process:
        """Finds a mod's process by the pid that it has in its own namespace."""
        for process in processes.descendants(self.child):
            if processes.own_pid(process.pid) == pid:
                return process
        raise Failure(f"process {pid} does not descend from the host")

    def parent_of(self, pid: int) -> int:
        return next(process.parent for process in processes.descendants(self.child) if process.pid == pid)

    def check_audit(self) -> None:
        require_whole_trail(self.ask("/api/v1/audit?action=audit.gap"))

    def pids(self) -> list[int]:
        return processes.family(self.child)

    def add_mcp_server(self, bench: Bench) -> Endpoint:
        """Returns the gateway, as an agent that is granted the server's tool, `stdio__echo`."""
        fields = {"mcp": {"command": [str(bench.program("stdio"))]}, "permissions": {}, "instances": "shared"}
        self.install(package(bench, "stdio", fields))
        token = self.ask("/api/v1/agents", {"id": "bench"})["token"]
        self.ask("/api/v1/agents/bench/grant", {"mod": "stdio"})
        return Endpoint(self.port, (self.child,), token=token)


def require_whole_trail(gaps: Mapping[str, object]) -> None:
    if gaps["entries"]:
        raise Failure("the audit trail fell behind, and lost entries")


def package(bench: Bench, name: str, fields: Mapping[str, object], program: Path | None = None) -> Path:
    folder = bench.folder("package")
    manifest = {"id": name, "name": name, "version": "1.0.0", **fields}
    if program:
        shutil.copy(program, folder / "server")
        manifest |= {} if "command" in fields else {"server": "server"}
    (folder / "mod.json").write_text(json.dumps(manifest))
    return folder


@contextmanager
def serving(build: Build, folder: Path) -> Iterator[Host]:
    root = folder / "root"
    address = root / "host.json"
    address.unlink(missing_ok=True)
    with processes.started([build.host, "--root", root, "serve", "--listen", "127.0.0.1:0"], folder) as child:
        processes.wait_until(child, "the host listened", address.exists, PATIENCE)
        port = int(json.loads(address.read_text())["url"].rpartition(":")[2])
        yield Host(child, port, (root / "operator.token").read_text().strip())


def with_mod(bench: Bench, build: Build, fields: Mapping[str, object] = {}, config: str = "") -> Host:
    """A new host that runs the mod until the row ends."""
    folder = bench.folder("modhost")
    (folder / "root").mkdir(mode=0o700)
    (folder / "root/modhost.toml").write_text(config)
    host = bench.stack.enter_context(serving(build, folder))
    host.install(package(bench, MOD, fields, build.mod))
    if unenforced := host.ask(f"/api/v1/mods/{MOD}")["sandbox"]["unenforced"]:
        note(f"this kernel confines the mod only in part: {unenforced}")
    return host
