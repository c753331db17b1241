"""Serves one of the application's services to a host on this machine."""

import hmac
import json
import logging
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .types import Caller, ServiceCall, ServiceError

Method = Callable[[ServiceCall, Any], object]


class ServiceServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, methods: Mapping[str, Method], port: int) -> None:
        self.allow_reuse_port = port != 0
        super().__init__(("127.0.0.1", port), _Handler)
        self.methods = dict(methods)
        self.token = ""

    def answer(self, request: Any) -> str:
        caller = request["caller"]
        caller = Caller(caller["kind"], caller.get("id"), caller.get("claims", {}), caller.get("via", []))
        try:
            output = self.methods[request["method"]](ServiceCall(request["mod"], caller), request["input"])
            return json.dumps({"output": output}, allow_nan=False)
        except ServiceError as error:
            return json.dumps({"error": {"code": error.code, "message": str(error)}})
        except Exception:
            logging.getLogger(__package__).exception("%s.%s failed", request["service"], request["method"])
            return json.dumps({"error": {"code": "internal", "message": "the application failed"}})


class _Handler(BaseHTTPRequestHandler):
    server: ServiceServer
    timeout = 60

    def do_POST(self) -> None:
        shown = self.headers.get("authorization", "").encode()
        if not hmac.compare_digest(shown, f"Bearer {self.server.token}".encode()):
            return self.send_error(401)
        body = self.server.answer(json.loads(self.rfile.read(int(self.headers["content-length"])))).encode()
        self.send_response_only(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
