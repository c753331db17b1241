import asyncio
import unittest
from contextlib import asynccontextmanager

from modhost_sdk import Mod
from modhost_sdk.testing import TestHost, user

try:
    import fastapi
    import pydantic
    from fastapi.responses import StreamingResponse
except ImportError:
    raise unittest.SkipTest("FastAPI is not installed; see tests/sdks/python/install") from None


class Part(pydantic.BaseModel):
    size: int = pydantic.Field(gt=0)


class Order(pydantic.BaseModel):
    parts: list[Part]


def mounted(app):
    mod = Mod()
    mod.mount("/app", app, access="user")
    return TestHost(mod)


class FastApi(unittest.IsolatedAsyncioTestCase):
    async def test_a_request_has_the_caller_and_the_state_of_the_lifespan(self):
        moments = []

        @asynccontextmanager
        async def lifespan(app):
            moments.append("start")
            yield {"pool": "open"}
            moments.append("stop")

        app = fastapi.FastAPI(lifespan=lifespan)

        @app.post("/orders/{name}")
        async def place(name: str, order: Order, request: fastapi.Request, response: fastapi.Response):
            await request.state.host.storage.for_user().put(name, order)
            response.set_cookie("a", "1")
            response.set_cookie("b", "2")
            return [request.state.caller.user, request.state.pool]

        async with mounted(app) as host:
            reply = await host.post("/app/orders/a%20b", {"parts": []}, caller=user("u1"))
            self.assertEqual((reply.json(), len(reply.headers["set-cookie"])), (["u1", "open"], 2))
            self.assertEqual(host.stored(user="u1"), {"a b": {"parts": []}})
            redirect = await host.post("/app/orders/a/")
            self.assertEqual(redirect.headers["location"], "http://localhost/api/mods/test/app/orders/a")
        self.assertEqual(moments, ["start", "stop"])

    async def test_a_failed_lifespan_fails_the_start(self):
        @asynccontextmanager
        async def lifespan(app):
            raise OSError("no database")
            yield

        with self.assertRaisesRegex(AssertionError, "(?s)did not start.*no database"):
            await mounted(fastapi.FastAPI(lifespan=lifespan)).__aenter__()

    async def test_bodies_stream_both_ways_until_the_client_leaves(self):
        app, parts, ended = fastapi.FastAPI(), asyncio.Queue(), asyncio.Event()

        @app.post("/echo")
        async def echo(request: fastapi.Request):
            async def repeat():
                try:
                    async for part in request.stream():
                        yield part
                finally:
                    ended.set()

            return StreamingResponse(repeat())

        async def body():
            while True:
                yield await parts.get()

        async with mounted(app) as host:
            reply = await host.post("/app/echo", body=body(), stream=True)
            for part in (b"one", b"two"):
                parts.put_nowait(part)
                self.assertEqual(await anext(reply.parts), part)
            await reply.parts.aclose()
            await asyncio.wait_for(ended.wait(), 10)

    async def test_background_tasks_outlast_the_answer_and_failures_are_logged(self):
        app, answered, done = fastapi.FastAPI(), asyncio.Event(), asyncio.Event()

        async def later():
            await answered.wait()
            done.set()

        @app.get("/large")
        async def large(tasks: fastapi.BackgroundTasks):
            tasks.add_task(later)
            return "x" * 1_000_000

        @app.get("/broken")
        async def broken():
            raise OSError("a private detail")

        async with mounted(app) as host:
            self.assertEqual(len((await host.get("/app/large")).json()), 1_000_000)
            answered.set()
            await asyncio.wait_for(done.wait(), 10)
            with self.assertLogs("modhost_sdk") as log:
                reply = await host.get("/app/broken")
            self.assertEqual((reply.status, reply.text), (500, "Internal Server Error"))
            self.assertIn("a private detail", log.output[0])

    async def test_a_pydantic_model_is_a_type_like_any_other(self):
        mod = Mod()

        @mod.tool()
        async def repeat(order: Order, times: int) -> Order:
            return Order(parts=order.parts * times)

        async with TestHost(mod) as host:
            order = host.registrations["tools"][0]["inputSchema"]["properties"]["order"]
            self.assertEqual(order["properties"]["parts"]["items"]["properties"]["size"]["exclusiveMinimum"], 0)
            reply = await host.tool("repeat", {"order": {"parts": [{"size": 1}]}, "times": 2})
            self.assertEqual(reply.json(), {"parts": [{"size": 1}] * 2})
            reply = await host.tool("repeat", {"order": {"parts": [{"size": 0}]}, "times": 2})
            self.assertIn("`order.parts.0.size`", reply.error)
