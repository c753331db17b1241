"""A company's proxy and package mirror on loopback, both of which want a password.

It prints the ports of the proxy, of the same proxy over SOCKS 5, and of the mirror. Then it prints each target that the proxy
is asked for. The proxy leads to the mirror, but for the target `down.invalid`, for which its error page repeats the request.
Its argument is the folder that the mirror serves, in which `ORIGIN` in an `index.html` stands for the mirror's own.
"""

import socket
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

LOGINS = ("Basic bWU6b3Blbi1zZXNhbWU=", "Bearer open-sesame")  # me:open-sesame


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def join_to_mirror(client: socket.socket, first: bytes = b"") -> None:
    with socket.create_connection(("127.0.0.1", mirror.server_port)) as onward:
        onward.sendall(first)
        Thread(target=copy, args=(client, onward), daemon=True).start()
        copy(onward, client)


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        path = Path(sys.argv[1] + unquote(self.path))
        if self.path == "/hello":
            self.answer(200, b"hello")
        elif self.headers["Authorization"] not in LOGINS and "/open-sesame-a1b2c3d4/" not in self.path:
            self.answer(401)
        elif path.is_dir():
            page = (path / "index.html").read_bytes().replace(b"ORIGIN", b"http://" + self.headers["Host"].encode())
            self.answer(200, page, "application/json" if page.startswith(b"{") else "text/html")
        elif path.is_file():
            self.answer(200, path.read_bytes())
        else:
            self.answer(404)

    do_HEAD = do_GET

    def answer(self, status: int, body: bytes = b"", media_type: str = "application/octet-stream") -> None:
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")


class Proxy(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.headers["Proxy-Authorization"] not in LOGINS:
            self.send_error(407)
            return
        if "down.invalid" in self.path:
            self.wfile.write(f"HTTP/1.0 503 Unavailable\r\nX-Squid-Error: ERR_DNS_FAIL\r\n\r\n{self.headers}".encode())
            return
        print(self.command, self.path, flush=True)
        if self.command == "CONNECT":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            join_to_mirror(self.connection)
        else:
            join_to_mirror(
                self.connection, f"{self.command} {urlsplit(self.path).path} HTTP/1.0\r\n{self.headers}".encode()
            )

    do_CONNECT = do_HEAD = do_GET


class Socks(StreamRequestHandler):
    def handle(self) -> None:
        self.field(after=1)
        self.wfile.write(b"\x05\x02")
        if (self.field(after=1), self.field()) == (b"me", b"open-sesame"):
            self.wfile.write(b"\x01\x00")
            print("SOCKS", f"{self.field(after=4).decode()}:{int.from_bytes(self.rfile.read(2), 'big')}", flush=True)
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
            join_to_mirror(self.connection)

    def field(self, after: int = 0) -> bytes:
        return self.rfile.read(self.rfile.read(after + 1)[-1])


anywhere = ("127.0.0.1", 0)
mirror = ThreadingHTTPServer(anywhere, Mirror)
servers = [ThreadingHTTPServer(anywhere, Proxy), ThreadingTCPServer(anywhere, Socks), mirror]
print(*(server.server_address[1] for server in servers), flush=True)
for server in servers[:2]:
    Thread(target=server.serve_forever, daemon=True).start()
mirror.serve_forever()
