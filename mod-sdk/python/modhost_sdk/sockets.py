"""The WebSockets that the host holds for the mod."""

import base64
from typing import Any

from ._json import Object, dumps, present
from ._link import Link


def text_of(message: Any) -> str:
    return message if isinstance(message, str) else dumps(message)


def message_fields(message: Any) -> Object:
    if isinstance(message, bytes | bytearray):
        return {"base64": base64.b64encode(message).decode()}
    return {"text": text_of(message)}


class Client:
    """The client that a socket's handler serves. Changes take effect when the handler succeeds."""

    def __init__(self, params: Object) -> None:
        self.id: str = params["socket"]
        self.state: Any = params.get("state")
        """Up to 16 KiB of JSON, which the host keeps for this client. Assign to it, or change it in place."""
        self.close_code: int | None = params.get("code")
        self._state_before = dumps(self.state)
        self._topics: list[str] | None = None
        self._protocol: str | None = None

    def subscribe(self, *topics: str) -> None:
        """Replaces the client's topics."""
        if not all(isinstance(topic, str) for topic in topics):
            raise TypeError("each topic is a str; write subscribe(*topics) for a list")
        self._topics = list(topics)

    def choose_protocol(self, name: str) -> None:
        """Accepts one of the subprotocols that the client offers, while the socket opens."""
        self._protocol = name

    def _reply(self, message: Any) -> Object:
        reply = present(topics=self._topics, protocol=self._protocol)
        if dumps(self.state) != self._state_before:
            reply["state"] = self.state
        return reply if message is None else reply | message_fields(message)


class Sockets:
    """Reaches clients on every replica and host, and waits for none. In a transaction, it acts with the commit.

    A message that is neither `str` nor `bytes` is sent as JSON.
    """

    def __init__(self, link: Link) -> None:
        self._link = link

    async def publish(self, topic: str, message: Any) -> None:
        """Sends a text to every socket and event stream that has this topic."""
        await self._link.ask("sockets.publish", {"topic": topic, "text": text_of(message)})

    async def send(self, client: str, message: Any) -> None:
        """Sends a message to the client with this id."""
        await self._link.ask("sockets.send", {"socket": client} | message_fields(message))

    async def close(self, client: str, code: int = 1000, reason: str = "") -> None:
        """The code is 1000, or one from 4000 to 4999."""
        await self._link.ask("sockets.close", {"socket": client, "code": code, "reason": reason})
