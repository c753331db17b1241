"""The tracker in Python, with the same mods. Usage: tracker.py ROOT ADDRESS"""

import json
import secrets
import signal
import sys
from contextlib import suppress
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from modhost_client import Host, HostError, Rejected, ServiceCall, User

ISSUE = {
    "type": "object",
    "properties": {"id": {"type": "integer"}, "title": {"type": "string"}},
    "required": ["id", "title"],
}
PAGE = Path(__file__).with_name("page.html").read_text()

sessions: dict[str, User] = {}
issues: dict[str, dict[int, Any]] = {"red": {}, "blue": {}}


def issue_for(call: ServiceCall, id: int) -> Any:
    """The tenant is the caller's, which no mod can choose."""
    return issues.get(call.caller.claims.get("tenant", ""), {}).get(id)


class Routes(BaseHTTPRequestHandler):
    def route(self) -> None:
        cookie = SimpleCookie(self.headers.get("cookie")).get("session")
        user = sessions.get(cookie.value) if cookie else None
        match self.command, self.path.split("/")[1:], user:
            case "GET", [""], _:
                self.answer(200, PAGE, {"content-type": "text/html; charset=utf-8"})
            case "GET", ["sign-in", tenant, name], _ if tenant in issues:
                # A real application asks for a password first.
                session = secrets.token_hex(16)
                sessions[session] = User(f"{tenant}/{name}", {"tenant": tenant})
                self.answer(303, "", {"location": "/", "set-cookie": f"session={session}; Path=/; SameSite=Strict"})
            case "GET", ["slots"], _:
                token = host.user_token(user, ttl_ms=8 * 3_600_000) if user else None
                self.json({"script": f"{host.url}/slots.js", "token": token})
            case _, _, None:
                self.answer(401, "Sign in first.")
            case "POST", ["issues"], User() as user:
                self.save(user, json.loads(self.rfile.read(int(self.headers["content-length"])))["title"])
            case "GET", ["issues"], User() as user:
                own = list(issues[user.claims["tenant"]].values())
                self.json([{**issue, "badges": list(badges.run(issue, user).values())} for issue in own])
            case "DELETE", ["me"], User() as user:
                self.json(host.erase_user(user.id))
            case _:
                self.answer(404, "There is no such page.")

    do_GET = do_POST = do_DELETE = route

    def save(self, user: User, title: str) -> None:
        id = secrets.randbits(48)
        try:
            issue = {**before_save.run({"id": id, "title": title}, user), "id": id}
        except Rejected as rejection:
            return self.answer(422, rejection.reason)
        except HostError as error:
            print(error, file=sys.stderr)
            return self.answer(503, "That cannot be done now. Try again shortly.")
        issues[user.claims["tenant"]][id] = issue
        self.json(issue)

    def json(self, value: object) -> None:
        self.answer(200, json.dumps(value), {"content-type": "application/json"})

    def answer(self, status: int, text: str, headers: dict[str, str] | None = None) -> None:
        body = text.encode()
        self.send_response_only(status)
        for name, value in {"content-type": "text/plain", "connection": "close", **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


root, address = sys.argv[1:]
signal.signal(signal.SIGTERM, signal.default_int_handler)
with Host.start(root) as host, suppress(KeyboardInterrupt):
    before_save = host.chain("issue.before_save", ISSUE)
    badges = host.all("issue.badges", ISSUE, {"type": "string"}, timeout_ms=5000, skip_failures=True)
    host.serve("tracker", {"issue": issue_for})
    name, port = address.split(":")
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer((name, int(port)), Routes)
    print(f"listening on http://{name}:{server.server_port}", flush=True)
    server.serve_forever()
