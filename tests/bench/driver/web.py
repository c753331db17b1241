"""What idle WebSockets cost, and how a large upload passes."""

import resource
import socket
import time
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection

import hosts
import peers
import processes
from bench import Bench, Failure
from load import Endpoint
from report import Line, at_least, at_most, compare

PATIENCE = 120
PART = bytes(range(250)) * 4000
# A masked text frame with an all-zero key, and the frame that echoes it.
HELLO, ECHO = b"\x81\x82\0\0\0\0hi", b"\x81\x02hi"


def sockets(bench: Bench) -> list[Line]:
    count = 20 if bench.options.quick else 10_000
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    build = bench.builds[0]
    host = hosts.with_mod(bench, build, {"timeouts": {"idleMs": 200}})

    def status() -> tuple[str, int, int]:
        found = host.ask(f"/api/v1/mods/{hosts.MOD}")
        return found["state"], found["clients"], len(found["pids"])

    def at_rest(clients: int) -> float:
        processes.wait_until(host.child, "the mod was idle", lambda: status()[:2] == ("idle", clients), step=0.1)
        return processes.megabytes([host.child.pid], "Rss")

    open_socket(host.routes).close()
    before = at_rest(0)
    with ExitStack() as stack:
        clients = [stack.enter_context(open_socket(host.routes)) for _ in range(count)]
        each = (at_rest(count) - before) * 1000 / count
        running = status()[2]
        exchange(clients[0])
    return [
        Line(f"kB of the host's RSS for each of {count:,} idle sockets", build.name, [each], target=at_most(20)),
        Line("The mod's processes meanwhile", build.name, [running]),
    ]


def open_socket(at: Endpoint) -> socket.socket:
    """It has a topic and a state, and has sent and received a message."""
    client = socket.create_connection(("127.0.0.1", at.port), timeout=PATIENCE)
    client.sendall(
        f"GET {at.prefix}/live HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {at.token}\r\n"
        "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
    )
    if not (answer := client.recv(4096)).startswith(b"HTTP/1.1 101"):
        raise Failure(f"a socket was refused: {answer!r}")
    exchange(client)
    return client


def exchange(client: socket.socket) -> None:
    client.sendall(HELLO)
    # The host may have pinged it meanwhile.
    while (head := client.recv(2, socket.MSG_WAITALL)) == b"\x89\0":
        pass
    if head + client.recv(2, socket.MSG_WAITALL) != ECHO:
        raise Failure("a message did not come back")


def upload(bench: Bench) -> list[Line]:
    megabytes = 5 if bench.options.quick else 1000
    served = {build.name: hosts.with_mod(bench, build) for build in bench.builds}
    name, host = next(iter(served.items()))
    pids = {"host": host.child.pid, "mod": host.mod_process(host.ask(f"/api/mods/{hosts.MOD}/pid")).pid}
    before = {side: processes.megabytes([pid], "Rss") for side, pid in pids.items()}
    sides = {name: partial(send, each.routes, megabytes) for name, each in served.items()}
    if bench.has_peers:
        sides["nginx"] = partial(send, peers.nginx(bench), megabytes)
    samples = bench.rounds(sides, warms=False)
    lines = compare(bench, f"MB a second of an upload of {megabytes:,} MB", samples, {"nginx": at_least(0.5)})
    for side, pid in pids.items():
        added = processes.peak_megabytes(pid) - before[side]
        lines.append(Line(f"MB that it adds to the {side}'s RSS, at the peak", name, [added], target=at_most(20)))
    return lines


def send(at: Endpoint, megabytes: int) -> float:
    length = megabytes * len(PART)
    headers = {"Authorization": f"Bearer {at.token}", "Content-Length": str(length)}
    with closing(HTTPConnection("127.0.0.1", at.port, timeout=PATIENCE)) as connection:
        start = time.monotonic()
        connection.request("PUT", f"{at.prefix}/upload", (PART for _ in range(megabytes)), headers)
        if (answer := connection.getresponse().read()) != str(length).encode():
            raise Failure(f"the upload was answered with {answer[:400]!r}")
        return megabytes / (time.monotonic() - start)
