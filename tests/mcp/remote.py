"""A Streamable HTTP server with sessions, and its OAuth server, on loopback. It prints its port.

Arguments: the port, and the credential that it wants: `none`, `oauth`, or a bearer token.
"""

import base64
import hashlib
import json
import secrets
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

Json = dict[str, Any]

TOKEN_SECONDS = 2
CREDENTIAL = sys.argv[2]
counts: Counter[str] = Counter()
sessions: set[str] = set()
challenges: dict[str, str] = {}
expiries: dict[str, float] = {}
# Each works once.
refresh_tokens: set[str] = set()
questions: dict[str, Queue[Json]] = {}
# Those of the older HTTP+SSE transport, by session. An empty message ends one.
streams: dict[str, Queue[Json]] = {}
state = threading.Lock()
# Refusals, as `Handler.refuse` takes them, by the method that gets one. The key `session` is for an unknown session.
# With one for `GET`, the session's own stream opens once and is refused from then on.
refusals: dict[str, Json] = {"session": {"status": 404, "code": -32000, "text": "no such session"}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass

    def reply(self, status: int, body: Json | None = None, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"content-type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if body is None else json.dumps(body).encode())

    def refuse(self, refusal: Json, request: Json) -> None:
        """With a `code` it is a JSON-RPC error, which names the request if `named` is set. Else it is the `text`."""
        if refusal.get("forgets"):
            sessions.clear()
        if "code" in refusal:
            error = {"code": refusal["code"], "message": refusal["text"]}
            body = {"jsonrpc": "2.0", "id": request.get("id") if refusal.get("named") else None, "error": error}
            self.reply(refusal["status"], body, refusal.get("headers"))
        else:
            self.reply(refusal["status"], headers={"content-type": "text/plain", **refusal.get("headers", {})})
            self.wfile.write(refusal.get("text", "").encode())

    def event(self, message: Json) -> None:
        self.wfile.write(f"event: message\r\ndata: {json.dumps({'jsonrpc': '2.0', **message})}\r\n\r\n".encode())

    def do_GET(self) -> None:
        origin, url = f"http://{self.headers['host']}", urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path.startswith("/.well-known/oauth-protected-resource"):
            # As many servers do, it names its origin and not its endpoint.
            self.reply(200, {"resource": origin, "authorization_servers": [origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            names = {"authorization_endpoint": "authorize", "token_endpoint": "token", "registration_endpoint": "apps"}
            metadata: Json = {field: f"{origin}/{name}" for field, name in names.items()}
            supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            self.reply(200, {"issuer": origin, **metadata, **supported})
        elif url.path == "/authorize":
            challenges[code := secrets.token_hex()] = query["code_challenge"]
            redirect = f"{query['redirect_uri']}?{urlencode({'code': code, 'state': query['state']})}"
            self.reply(302, headers={"location": redirect})
        elif url.path == "/sse":
            self.serve_older_stream()
        elif url.path == "/control":
            lifetimes = dict.fromkeys(expiries, 0.0)
            for name, kept in (("sessions", sessions), ("refresh", refresh_tokens)):
                if name in query.get("forget", ""):
                    kept.clear()
            expiries.update(lifetimes if "access" in query.get("forget", "") else {})
            self.reply(200, {**counts, "live": sum(time.monotonic() < expiry for expiry in expiries.values())})
        elif "GET" in refusals:
            counts["GET"] += 1
            if counts["GET"] == 1:
                self.reply(200, headers={"content-type": "text/event-stream"})
            else:
                self.refuse(refusals["GET"], {})
        elif self.is_authorized():
            self.reply(405)

    def serve_older_stream(self) -> None:
        streams[session := secrets.token_hex()] = messages = Queue()
        self.reply(200, headers={"content-type": "text/event-stream"})
        self.wfile.write(f"event: endpoint\ndata: /messages?{session}\n\n".encode())
        while message := messages.get():
            self.event(message)

    def take_older_message(self, message: Json) -> None:
        self.reply(202)
        results: dict[str, Json] = {
            "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "headers"}, {"name": "hang_up"}]},
            "tools/call": {"content": [], "structuredContent": dict(self.headers)},
        }
        messages = streams[urlsplit(self.path).query]
        if message.get("params", {}).get("name") == "hang_up":
            messages.put({})
        elif "id" in message:
            messages.put({"id": message["id"], "result": results.get(message["method"], {})})

    def do_DELETE(self) -> None:
        counts["ended"] += self.headers["mcp-session-id"] in sessions
        self.reply(200)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/apps":
            self.reply(201, {**json.loads(body), "client_id": "app", "client_secret": "app-secret"})
        elif self.path == "/moved":
            self.reply(307, headers={"location": "/mcp", "set-cookie": "node=b; Path=/"})
        elif self.path == "/away":
            self.reply(307, headers={"location": f"http://localhost:{self.headers['host'].split(':')[1]}/mcp"})
        elif self.path == "/sse":
            self.reply(405)
        elif self.path.startswith("/messages"):
            self.take_older_message(json.loads(body))
        elif self.path == "/refusals":
            refusals.update(json.loads(body))
            self.reply(200, {})
        elif self.path == "/token":
            with state:
                self.give_tokens(dict(parse_qsl(body.decode())))
        elif self.is_authorized():
            self.serve_mcp(json.loads(body))

    def is_authorized(self) -> bool:
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        if CREDENTIAL in ("none", token) or expiries.get(token, 0) > time.monotonic():
            return True
        metadata = f"http://{self.headers['host']}/.well-known/oauth-protected-resource/mcp"
        self.reply(401, headers={"www-authenticate": f'Bearer resource_metadata="{metadata}"'})
        return False

    def give_tokens(self, form: dict[str, str]) -> None:
        digest = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        is_proven = challenges.pop(form.get("code", ""), None) == digest.decode().rstrip("=")
        is_the_app = self.headers.get("authorization") == "Basic " + base64.b64encode(b"app:app-secret").decode()
        if not is_the_app or not (is_proven or form.get("refresh_token") in refresh_tokens):
            return self.reply(400, {"error": "invalid_grant"})
        if form.get("resource") != f"http://{self.headers['host']}":
            return self.reply(400, {"error": "invalid_target"})
        counts[form["grant_type"]] += 1
        access, refresh = f"access-{secrets.token_hex()}", f"refresh-{secrets.token_hex()}"
        refresh_tokens.symmetric_difference_update({refresh} | ({form.get("refresh_token", "")} & refresh_tokens))
        expiries[access] = time.monotonic() + TOKEN_SECONDS
        tokens = {"access_token": access, "refresh_token": refresh, "expires_in": TOKEN_SECONDS}
        self.reply(200, {**tokens, "token_type": "Bearer"})

    def serve_mcp(self, message: Json) -> None:
        method, answer = message.get("method"), {"jsonrpc": "2.0", "id": message.get("id")}
        session = self.headers.get("mcp-session-id")
        if method == "initialize":
            counts["sessions"] += 1
            sessions.add(session := secrets.token_hex())
            capabilities: Json = {"tools": {}, "resources": {}}
            about = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": {"name": "remote"}}
            self.reply(200, {**answer, "result": about}, {"mcp-session-id": session})
        elif session not in sessions:
            self.refuse(refusals["session"] if session else {"status": 400, "text": "Missing session ID"}, message)
        elif method in refusals:
            counts[method] += 1
            self.refuse(refusals[method], message)
        elif method is None or "id" not in message:
            questions.pop(message.get("id", ""), Queue()).put(message)
            self.reply(202)
        elif method == "tools/call":
            self.reply(200, headers={"content-type": "text/event-stream"})
            self.call(message["id"], message["params"])
        else:
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("headers", "ask", "hang_up")]
            self.reply(200, {**answer, "result": {"tools": tools} if method == "tools/list" else {}})

    def call(self, request_id: Any, params: Json) -> None:
        with state:
            counts[params["name"]] += 1
        result: Json = {name.lower(): value for name, value in self.headers.items()}
        if params["name"] == "ask":
            questions[question_id := secrets.token_hex()] = answers = Queue()
            form = {"message": params["arguments"]["message"], "requestedSchema": {"type": "object", "properties": {}}}
            self.event({"id": question_id, "method": "elicitation/create", "params": form})
            result = answers.get()
        if params["name"] != "hang_up":
            self.event({"id": request_id, "result": {"content": [], "structuredContent": result}})


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    server = Server(("127.0.0.1", int(sys.argv[1])), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
