import unittest
from pathlib import Path

from main import mod
from modhost_sdk.testing import TestHost

MANIFEST = Path(__file__).with_name("mod.json")


class Tests(unittest.IsolatedAsyncioTestCase):
    async def test_the_route_greets_by_name(self) -> None:
        async with TestHost(mod, manifest=MANIFEST) as host:
            reply = await host.get("/hello?name=Ada")
            self.assertEqual(reply.json(), {"message": "Hello, Ada!"})

    async def test_the_tool_follows_the_setting(self) -> None:
        async with TestHost(mod, settings={"greeting": "Howdy"}) as host:
            reply = await host.tool("greet")
            self.assertEqual(reply.json(), {"message": "Howdy, world!"})

    async def test_a_visit_counts_once_through_a_crash(self) -> None:
        async with TestHost(mod) as host:
            await host.post("/visits", {"name": "Ada"})
            reply = await host.post("/visits", {"name": "Ada"}, crash_before_commit=True)
            self.assertEqual(reply.json(), 2)
