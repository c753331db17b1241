"""Requests to the operator API."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlsplit

from .types import HostError, Rejected


def path(*segments: str) -> str:
    """Each segment may hold any text."""
    return "/".join(quote(segment, safe="") for segment in segments)


class Api:
    def __init__(self, url: str, token: str) -> None:
        self.url = url.rstrip("/")
        self._token = token

    def request(self, method: str, path: str, body: object = ...) -> Any:
        """Calls any verb. The path is below /api/v1/."""
        with self._open(method, path, body) as response:
            return json.load(response)

    def _events(self, path: str) -> Iterator[Any]:
        with self._open("GET", path, ...) as response:
            yield from (json.loads(line[5:]) for line in response if line.startswith(b"data:"))

    @contextmanager
    def _open(self, method: str, path: str, body: object) -> Iterator[HTTPResponse]:
        url = urlsplit(self.url)
        connection = (HTTPSConnection if url.scheme == "https" else HTTPConnection)(url.netloc)
        headers = {"authorization": f"Bearer {self._token}", "content-type": "application/json"}
        sent = None if body is ... else json.dumps(body, allow_nan=False).encode()
        try:
            connection.request(method, f"{url.path}/api/v1/{path}", sent, headers)
            response = connection.getresponse()
            if response.status != 200:
                raise _refusal(response)
            yield response
        except (OSError, HTTPException) as cause:
            raise HostError(0, "unreachable", f"the host at {self.url} gave no answer: {cause}") from cause
        finally:
            connection.close()


def _refusal(response: HTTPResponse) -> HostError:
    try:
        error = json.load(response)["error"]
        if rejection := error.get("rejection"):
            return Rejected(error["message"], rejection["mod"], rejection["reason"])
        return HostError(response.status, error["code"], error["message"], error.get("hint"))
    except (ValueError, LookupError, TypeError, AttributeError):
        return HostError(response.status, "unreachable", f"something other than the host answered {response.status}")
