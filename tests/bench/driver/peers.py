"""The servers that modhost is compared with. Each listens on loopback until the row ends."""

import os
import socket
from collections.abc import Callable
from pathlib import Path

import processes
from bench import PEERS, SOURCES, Bench
from load import Endpoint

NGINX = PEERS / "nginx/bin/nginx"
GO_PLUGIN = PEERS / "go/go-plugin"


def axum(bench: Bench) -> Endpoint:
    return listening(bench, bench.folder("axum"), lambda port: [bench.program("axum"), port])[0]


def axum_with_sqlite(bench: Bench) -> Endpoint:
    return listening(bench, bench.folder("sqlite"), lambda port: [bench.program("sqlite"), port])[0]


def nginx(bench: Bench) -> Endpoint:
    folder = bench.folder("nginx")
    upstream = bench.stack.enter_context(processes.started([bench.program("axum"), "axum.sock"], folder))
    processes.wait_until(upstream, "axum listened", (folder / "axum.sock").exists)

    def command(port: int) -> processes.Command:
        (folder / "nginx.conf").write_text((SOURCES / "peers/nginx.conf").read_text().replace("@PORT@", str(port)))
        # Root's workers would become nobody, who may not enter the folder.
        user = ["-g", "user root;"] if os.geteuid() == 0 else []
        return [NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr", *user]

    at, child = listening(bench, folder, command)
    return Endpoint(at.port, (child, upstream))


def node(bench: Bench) -> tuple[Endpoint, processes.Child]:
    return listening(bench, bench.folder("node"), lambda port: ["node", SOURCES / "peers/node-parent.mjs", port])


def rust_proxy(bench: Bench) -> Endpoint:
    folder = bench.folder("crate")

    def command(port: int) -> processes.Command:
        config = (SOURCES / "peers/mcp-proxy.toml").read_text().replace("@PORT@", str(port))
        (folder / "proxy.toml").write_text(config.replace("@SERVER@", str(bench.program("stdio"))))
        return [PEERS / "crate/bin/mcp-proxy", "--config", "proxy.toml"]

    return listening(bench, folder, command)[0]


def npm_proxy(bench: Bench) -> Endpoint:
    # modhost keeps no events for replay either.
    return proxy(bench, "npm/node_modules/.bin/mcp-proxy", ["--server", "stream", "--no-eventStore"])


def pypi_proxy(bench: Bench) -> Endpoint:
    # Or it logs every request.
    return proxy(bench, "pypi/bin/mcp-proxy", ["--log-level", "WARNING"])


def proxy(bench: Bench, program: str, flags: list[str]) -> Endpoint:
    def command(port: int) -> processes.Command:
        return [PEERS / program, "--host", "127.0.0.1", "--port", port, *flags, "--", bench.program("stdio")]

    return listening(bench, bench.folder(program.partition("/")[0]), command)[0]


def listening(
    bench: Bench, folder: Path, command: Callable[[int], processes.Command]
) -> tuple[Endpoint, processes.Child]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    child = bench.stack.enter_context(processes.started(command(port), folder))

    def accepts() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    processes.wait_until(child, f"{folder.name} listened", accepts, step=0.05)
    return Endpoint(port, (child,)), child
