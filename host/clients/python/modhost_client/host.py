"""A host that the application starts, or attaches to."""

import json
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self, cast

from .api import Api, path
from .points import All, Chain, First
from .services import Method, ServiceServer
from .types import HostError, ModStatus, User

Schema = Mapping[str, Any] | None


class Host(Api):
    """Any thread may use it. As a context manager, it closes at the end."""

    def __init__(self, url: str, token: str) -> None:
        """Attaches to the host at this URL, with the operator's token."""
        super().__init__(url, token)
        self._process: subprocess.Popen[bytes] | None = None
        self._servers: list[ServiceServer] = []

    @classmethod
    def attach(cls, root: str | Path) -> Self:
        """Attaches to the host that runs on this root."""
        announced = _announcement(Path(root))
        if not announced:
            raise HostError(0, "unreachable", f"no host is running on {root}", "use Host.start")
        return cls(announced.get("localUrl", announced["url"]), (Path(root) / "operator.token").read_text().strip())

    @classmethod
    def start(cls, root: str | Path, *, listen: str = "127.0.0.1:0", program: str = "modhost") -> Self:
        """Starts a host on this root. If one runs there already, as after a crash of the application, it attaches."""
        if _announcement(Path(root)):
            return cls.attach(root)
        if not shutil.which(program):
            raise HostError(0, "unreachable", f"there is no program {program}", "install modhost, or pass `program`")
        process = subprocess.Popen([program, "--root", root, "serve", "--listen", listen], stdin=subprocess.DEVNULL)
        while not _announcement(Path(root)):
            if process.poll() is not None:
                raise HostError(0, "unreachable", f"{program} exited with {process.returncode}", "see its output")
            time.sleep(0.02)
        host = cls.attach(root)
        host._process = process
        return host

    def close(self) -> None:
        """Stops the host if this has started it, and then the services."""
        if self._process:
            self._process.terminate()
            self._process.wait()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def chain(
        self, name: str, schema: Schema = None, *, timeout_ms: int | None = None, skip_failures: bool = False
    ) -> Chain[Any]:
        """Declares a point whose mods each pass, replace or reject the value."""
        self._declare(name, "chain", schema, schema, timeout_ms, skip_failures)
        return Chain(self, name)

    def first(
        self,
        name: str,
        input: Schema = None,
        output: Schema = None,
        *,
        timeout_ms: int | None = None,
        skip_failures: bool = False,
    ) -> First[Any, Any]:
        """Declares a point whose mods are asked until one gives an output."""
        self._declare(name, "first", input, output, timeout_ms, skip_failures)
        return First(self, name)

    def all(
        self,
        name: str,
        input: Schema = None,
        output: Schema = None,
        *,
        timeout_ms: int | None = None,
        skip_failures: bool = False,
    ) -> All[Any, Any]:
        """Declares a point whose mods are all asked at once."""
        self._declare(name, "all", input, output, timeout_ms, skip_failures)
        return All(self, name)

    def serve(self, name: str, methods: Mapping[str, Method], *, port: int = 0) -> None:
        """Offers mods a service on loopback. Each call runs on a thread. Workers that name one port share the calls."""
        server = ServiceServer(methods, port)
        declaration = {"url": f"http://127.0.0.1:{server.server_port}/", "methods": list(methods)}
        try:
            server.token = self.request("PUT", path("services", name), declaration)["token"]
        except HostError:
            server.server_close()
            raise
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._servers.append(server)

    def call_tool(self, mod: str, tool: str, arguments: object = None, user: User | None = None) -> Any:
        """The tool's value, or the whole result of an MCP server's. With no user, the caller is the operator."""
        if user:
            call = {"user": asdict(user), "mod": mod, "tool": tool, "arguments": arguments}
            result = self.request("POST", "user-calls", call)
        else:
            result = self.request("POST", path("mods", mod, "tools", tool), arguments or {})
        return result.get("json", result)

    def user_token(self, user: User, *, ttl_ms: int) -> str:
        """A bearer token for the user's calls to mods' routes, and for `<modhost-slot token>`."""
        return cast(str, self.request("POST", "user-tokens", {**asdict(user), "ttlMs": ttl_ms})["token"])

    def erase_user(self, id: str) -> list[str]:
        """Returns the mods that had anything of theirs."""
        return cast(list[str], self.request("DELETE", path("users", id))["mods"])

    def emit(self, name: str, payload: object = None, *, id: str | None = None) -> None:
        self.request("POST", "emit", {"name": name, "payload": payload, "id": id})

    def mods(self) -> list[ModStatus]:
        return cast(list[ModStatus], self.request("GET", "mods")["mods"])

    def status(self, mod: str) -> ModStatus:
        return cast(ModStatus, self.request("GET", path("mods", mod)))

    def changes(self) -> Iterator[str | None]:
        """The id of each mod whose status may have changed, or None when any may have."""
        return (change["id"] if isinstance(change, dict) else None for change in self._events("changes"))

    def install(self, source: str | Path, *, enable: bool = False, allow_new_permissions: bool = False) -> ModStatus:
        """Installs or upgrades. A Path is on the host's machine. New permissions raise `new_permissions`."""
        written = str(source.absolute()) if isinstance(source, Path) else source
        request = {"source": written, "enable": enable, "allowNewPermissions": allow_new_permissions}
        return cast(ModStatus, self.request("POST", "mods", request))

    def enable(self, mod: str) -> None:
        self.request("POST", path("mods", mod, "enable"))

    def disable(self, mod: str) -> None:
        self.request("POST", path("mods", mod, "disable"))

    def rollback(self, mod: str, *, restore_data: bool = False, allow_new_permissions: bool = False) -> None:
        request = {"restoreData": restore_data, "allowNewPermissions": allow_new_permissions}
        self.request("POST", path("mods", mod, "rollback"), request)

    def uninstall(self, mod: str, *, purge: bool = False) -> None:
        self.request("DELETE", f"{path('mods', mod)}?purge={json.dumps(purge)}")

    def settings(self, mod: str) -> dict[str, Any]:
        return cast(dict[str, Any], self.request("GET", path("mods", mod, "settings"))["settings"])

    def set_setting(self, mod: str, key: str, value: object) -> None:
        self.request("PUT", path("mods", mod, "settings", key), value)

    def set_secret(self, mod: str, key: str, value: str) -> None:
        self.request("PUT", path("mods", mod, "secrets", key), value)

    def set_policy(self, mod: str, key: str, value: object) -> None:
        self.request("PUT", path("mods", mod, "policy", key), value)

    def _declare(self, name: str, mode: str, input: Schema, output: Schema, timeout: int | None, skips: bool) -> None:
        schemas = {"inputSchema": input, "outputSchema": output}
        on_failure = "skip" if skips else "reject"
        self.request(
            "PUT", path("points", name), {"mode": mode, "timeoutMs": timeout, "onFailure": on_failure, **schemas}
        )


def _announcement(root: Path) -> Any:
    """None unless the process that wrote it still has the root open. Another may have its port by now."""
    try:
        announced = json.loads((root / "host.json").read_text())
        descriptors = Path(f"/proc/{announced['pid']}/fd").iterdir()
        return announced if os.path.realpath(root / "host.lock") in map(os.path.realpath, descriptors) else None
    except (OSError, ValueError):
        return None
