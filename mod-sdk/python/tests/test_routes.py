import asyncio
import unittest
from dataclasses import dataclass
from typing import Any

from modhost_sdk import Body, Call, Host, Mod, Query, Refusal, Response, Upload
from modhost_sdk.testing import TestHost, user

mod = Mod()


@dataclass
class Note:
    text: str


@mod.get("/items/{id}")
async def item(id: int, tags: list[str] | None = None, exact: bool = False, weight: float = 1) -> list:
    return [id, tags, exact, weight]


@mod.get("/items/new", access="user")
async def new() -> str:
    return "new"


@mod.post("/notes")
@mod.tool(read_only=True)
async def note(note: Note) -> Note:
    """Repeats a note."""
    return note


@mod.post("/title")
async def title(title: Body[str], ids: Query[list[int]]) -> list:
    return [title, ids]


@mod.post("/raw")
async def raw(body: bytes) -> bytes:
    return body[::-1]


@mod.get("/broken")
async def broken(how: str) -> Any:
    if how == "refusal":
        raise Refusal(418, "short and stout")
    return {"large": bytes(17 << 20), "odd": object()}[how]


@mod.put("/file", max_body_bytes=2_000_000)
async def save(host: Host, upload: Upload) -> int:
    return await upload.save(host.data_dir / "file.txt")


@mod.get("/file")
async def file(host: Host, call: Call) -> Response:
    return Response.file(call, host.data_dir / "file.txt")


@mod.put("/twice")
async def twice(host: Host, upload: Upload) -> int:
    await upload.read()
    return await upload.save(host.data_dir / "file.txt")


@mod.get("/replaced")
async def replaced(host: Host, call: Call) -> Response:
    response = Response.file(call, host.data_dir / "file.txt")
    (host.data_dir / "next").write_text("another file")
    (host.data_dir / "next").replace(host.data_dir / "file.txt")
    return response


@mod.put("/keys")
async def keys(host: Host, given: dict[str, int]) -> None:
    for key, value in given.items():
        await host.storage.put(key, value)


class Routes(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.host = await TestHost(mod).__aenter__()
        self.addAsyncCleanup(self.host.__aexit__)

    async def test_parameters_come_from_the_path_the_query_and_the_body(self):
        reply = await self.host.get("/items/7?tags=a+b&tags=1&exact=true&weight=2.5")
        self.assertEqual(reply.json(), [7, ["a b", "1"], True, 2.5])
        self.assertEqual((await self.host.get("/items/7")).json(), [7, None, False, 1])
        self.assertEqual((await self.host.post("/title?ids=1&ids=2", "é")).json(), ["é", [1, 2]])
        body = bytes(range(256)) * 100
        self.assertEqual((await self.host.post("/raw", body=body)).body, body[::-1])

    async def test_bad_input_is_a_400_that_names_the_cause(self):
        for request, message in [
            (self.host.get("/items/seven"), 'in the path: `id`: expected an integer, not "seven"'),
            (self.host.get("/items/7?exact=maybe"), "in the query: `exact`: expected true or false"),
            (self.host.get("/broken"), "in the query: `how`: it is required"),
            (self.host.post("/notes"), "this route needs a JSON body"),
            (self.host.post("/notes", {"text": 1}), "in the body: `text`: expected a string"),
            (self.host.post("/notes", body=rb'{"text": "\ud800"}'), "`text`: it has a lone surrogate"),
            (self.host.post("/notes", body=b"{"), "the body is not JSON"),
            (self.host.post("/notes", body=b"[" * 100_000), "nested too deeply"),
        ]:
            reply = await request
            self.assertEqual(reply.status, 400)
            self.assertIn(message, reply.error)

    async def test_a_failure_fails_only_its_call(self):
        for how, status, words in [
            ("refusal", 418, "short and stout"),
            ("large", 500, "send it in parts"),
            ("odd", 500, "object cannot be JSON"),
            ("missing", 500, "test_routes.py"),
        ]:
            reply = await self.host.get(f"/broken?how={how}")
            self.assertEqual(reply.status, status)
            self.assertIn(words, reply.error)

    async def test_access_and_literal_segments_decide_the_route(self):
        self.assertEqual((await self.host.get("/items/new", caller=user("u1"))).json(), "new")
        self.assertEqual((await self.host.get("/items/7", caller=user("u1"))).status, 403)
        self.assertEqual((await self.host.get("/nothing")).status, 404)

    async def test_a_tool_takes_the_fields_of_its_only_parameter(self):
        self.assertEqual((await self.host.tool("note", {"text": "a"})).json(), {"text": "a"})
        [tool] = self.host.registrations["tools"]
        schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        self.assertEqual((tool["inputSchema"], tool["outputSchema"]), (schema, schema))
        self.assertEqual((tool["description"], tool["annotations"]), ("Repeats a note.", {"readOnlyHint": True}))

    async def test_a_file_is_saved_and_served_in_ranges(self):
        self.assertEqual((await self.host.get("/file")).status, 404)
        body = b"0123456789" * 150_000
        self.assertEqual((await self.host.put("/file", body=body)).json(), len(body))
        whole = await self.host.get("/file")
        self.assertEqual((whole.body, whole.headers["content-type"]), (body, "text/plain; charset=utf-8"))
        for headers, expected in [
            ({"range": "bytes=2-4"}, (206, b"234")),
            ({"range": "bytes=-2"}, (206, b"89")),
            ({"range": "bytes=1499999-"}, (206, b"9")),
            ({"range": "bytes=1500000-"}, (416, b"")),
            ({"range": "bytes=4-2"}, (200, body)),
            ({"range": "bytes=2-4", "if-range": '"old"'}, (200, body)),
            ({"if-none-match": whole.headers["etag"]}, (304, b"")),
        ]:
            reply = await self.host.get("/file", headers=headers)
            self.assertTrue((reply.status, reply.body) == expected, headers)

    async def test_an_upload_that_is_not_whole_leaves_no_file(self):
        async def breaks_off():
            yield b"start"
            raise ConnectionResetError

        self.assertEqual((await self.host.put("/file", body=breaks_off())).status, 400)
        self.assertEqual((await self.host.put("/file", body=bytes(2_000_001))).status, 413)
        self.assertEqual(list(self.host.data_dir.iterdir()), [])

    async def test_an_upload_that_was_read_is_not_saved_as_an_empty_file(self):
        await self.host.put("/file", body=b"first")
        self.assertIn("only once", (await self.host.put("/twice", body=b"second")).error)
        self.assertEqual((await self.host.get("/file")).body, b"first")

    async def test_a_file_that_is_replaced_is_still_sent_whole(self):
        await self.host.put("/file", body=b"first")
        self.assertEqual((await self.host.get("/replaced")).body, b"first")

    async def test_a_key_with_a_lone_surrogate_does_not_become_another_key(self):
        await self.host.put("/keys", {"?": 1})
        self.assertIn("lone surrogate", (await self.host.put("/keys", body=rb'{"\ud800": 2}')).error)
        self.assertEqual(self.host.stored(), {"?": 1})


class Streams(unittest.IsolatedAsyncioTestCase):
    async def test_a_stream_waits_for_its_reader_and_ends_when_the_reader_leaves(self):
        mod, closed, written = Mod(), asyncio.Event(), []

        async def parts():
            try:
                for number in range(1000):
                    written.append(number)
                    yield bytes(100_000)
            finally:
                closed.set()

        @mod.get("/")
        async def long() -> Response:
            return Response(parts())

        async with TestHost(mod) as host:
            reply = await host.get("/", stream=True)
            await anext(reply.parts)
            await reply.parts.aclose()
            await asyncio.wait_for(closed.wait(), 10)
        self.assertLess(len(written), 20)

    async def test_events_come_before_the_failure_that_cuts_them(self):
        mod = Mod()

        async def events():
            yield "a\nb"
            yield {"n": 1}
            raise OSError("gone")

        @mod.get("/")
        async def route() -> Response:
            return Response.events(events())

        async with TestHost(mod) as host:
            reply = await host.get("/")
        self.assertEqual(reply.text, 'data: a\ndata: b\n\ndata: {"n":1}\n\n')
        self.assertIn("OSError: gone", reply.error)

    async def test_a_late_handler_is_cancelled(self):
        mod, cancelled = Mod(), asyncio.Event()

        @mod.get("/", timeout=0.2)
        async def slow() -> None:
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async with TestHost(mod) as host:
            self.assertEqual((await host.get("/")).status, 504)
            await asyncio.wait_for(cancelled.wait(), 10)
