import unittest
from dataclasses import dataclass

from modhost_sdk import Mod, Reject
from modhost_sdk.testing import TestHost


@dataclass
class Tag:
    n: int


@dataclass
class Issue:
    title: str
    tags: list[Tag]


mod = Mod()


@mod.extend("save")
async def save(issue: Issue) -> Issue | None:
    if issue.title == "bad":
        raise Reject("not that title")
    if issue.title == "pass":
        return None
    for tag in issue.tags:
        tag.n = abs(tag.n)
    return issue


class Points(unittest.IsolatedAsyncioTestCase):
    async def run_with(self, title, *numbers):
        async with TestHost(mod) as host:
            tags = [{"n": n, "colour": f"c{index}"} for index, n in enumerate(numbers)]
            return await host.run_point("save", {"title": title, "due": 5, "tags": tags})

    async def test_a_handler_passes_or_rejects(self):
        self.assertEqual((await self.run_with("pass")).json(), {"title": "pass", "due": 5, "tags": []})
        reply = await self.run_with("bad")
        self.assertEqual((reply.status, reply.error), (422, "not that title"))

    async def test_an_input_that_does_not_fit_is_a_failure_and_no_rejection(self):
        self.assertEqual((await self.run_with(5)).status, 500)

    async def test_unknown_fields_survive_a_change_or_the_call_fails(self):
        tags = [{"n": 1, "colour": "c0"}, {"n": 2, "colour": "c1"}]
        self.assertEqual((await self.run_with("a", 1, -2)).json(), {"title": "a", "due": 5, "tags": tags})
        self.assertIn("would lose them", (await self.run_with("a", -1, -2)).error)
