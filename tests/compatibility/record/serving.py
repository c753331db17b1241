"""A host to record from."""

import base64
import contextlib
import http.client
import json
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

FOLDER = Path(__file__).resolve().parent.parent
BINARIES = Path(os.environ.get("CARGO_TARGET_DIR", FOLDER.parent.parent / "target")) / "debug"
TEST_KEY = base64.b64encode(b"test only: it protects nothing!!").decode()
# These differ from host to host, or with what the host is doing.
LEFT_OUT = {"pids", "startedAt", "sandbox", "lastExit", "lastStop", "source", "path", "file", "adapters", "state"}


class Host:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.command = [str(BINARIES / "modhost"), "--root", str(root)]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("MODHOST_")}
        self.env = {**inherited, "MODHOST_MASTER_KEY": TEST_KEY}

    def cli(self, *arguments: str, text: str = "") -> Any:
        command = [*self.command, *arguments, "--json"]
        return json.loads(subprocess.check_output(command, env=self.env, input=text, text=True))

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        with subprocess.Popen([*self.command, "serve", "--listen", "127.0.0.1:0"], env=self.env) as process:
            try:
                while not (self.root / "host.json").exists():
                    assert process.poll() is None, "the host did not start"
                    time.sleep(0.01)
                yield
            finally:
                process.terminate()

    def send(self, method: str, path: str, body: bytes, kind: str, bearer: str | None = None) -> tuple[int, str]:
        address = json.loads((self.root / "host.json").read_text())["url"].removeprefix("http://")
        token = bearer or (self.root / "operator.token").read_text().strip()
        headers = {"authorization": f"Bearer {token}", "content-type": kind, "x-trace": "recorded"}
        with contextlib.closing(http.client.HTTPConnection(address, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def exchange(self, line: str, body: Any = None, status: int = 200, bearer: str | None = None) -> Json:
        """Makes a request, and returns it with its answer. Bytes are sent as text, and all else as JSON."""
        method, path = line.split()
        is_text = isinstance(body, bytes)
        kind = "text/plain" if is_text else "application/json"
        sent = body.decode() if is_text else "" if body is None else json.dumps(body)
        found, text = self.send(method, path, sent.encode(), kind, bearer)
        assert found == status, f"{line}: {found} {text}"
        try:
            answer = json.loads(text, object_hook=lambda fields: {k: fields[k] for k in fields if k not in LEFT_OUT})
        except json.JSONDecodeError:
            answer = text
        request = {"method": method, "path": path, "type": kind, "body": sent, "bearer": bearer}
        return {"request": request, "answer": {"status": status, "body": answer}}


def write_lines(path: Path, lines: list[Json]) -> None:
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), encoding="utf-8")
