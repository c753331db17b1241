"""Serves a folder over TLS on loopback, and prints its port. Arguments: the folder, a certificate and its key."""

import ssl
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

CREDENTIAL = "Basic bWU6b3Blbi1zZXNhbWU="  # me:open-sesame


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/moved/"):
            self.answer(302, "Location", self.path.removeprefix("/moved"))
        elif self.path.startswith("/downgraded/"):
            self.answer(302, "Location", "http://elsewhere.invalid/")
        elif self.path.endswith("flaky.zip.minisig"):
            self.answer(503, "Retry-After", "1")
        elif self.path.startswith("/cut/"):
            self.answer(200, "Content-Length", "1000")
        elif self.path.startswith("/private") and self.headers["Authorization"] != CREDENTIAL:
            self.answer(401, "WWW-Authenticate", 'Basic realm="private"')
        else:
            super().do_GET()

    def answer(self, status: int, header: str, value: str) -> None:
        self.send_response(status)
        self.send_header(header, value)
        if header != "Content-Length":
            self.send_header("Content-Length", "0")
        self.end_headers()


folder, certificate, key = sys.argv[1:]
server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate, key)
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
