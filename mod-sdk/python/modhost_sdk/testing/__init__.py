"""Tests a mod in the test's own process, with no host.

async with TestHost(mod, settings={"greeting": "Hello"}) as host:
    reply = await host.get("/hello/world")
    assert reply.json() == "Hello, world!"
"""

from .host import TestHost, user
from .reply import Reply
from .sockets import SocketClosed, TestSocket

__all__ = ["Reply", "SocketClosed", "TestHost", "TestSocket", "user"]
