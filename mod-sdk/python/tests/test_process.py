import asyncio
import json
import os
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = """
import asyncio, logging, threading
from modhost_sdk import Mod

mod = Mod()

@mod.tool()
async def log() -> None:
    await asyncio.to_thread(logging.getLogger("own").warning, "from a %s", "thread", extra={"n": 1})

@mod.tool()
async def hang() -> None:
    logging.getLogger("own").info("hanging")
    await asyncio.to_thread(threading.Event().wait)

mod.run()
"""


class Process(unittest.IsolatedAsyncioTestCase):
    """Speaks the protocol to a real process."""

    async def start(self, **variables):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-B", "-c", SOURCE),
            cwd=Path(__file__).parent.parent,
            env={"PATH": os.environ["PATH"]} | variables,
            stderr=asyncio.subprocess.PIPE,
        )
        self.addCleanup(lambda: process.returncode is None and process.kill())
        return process

    async def activate(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        connections = asyncio.Queue()
        server = await asyncio.start_unix_server(lambda *ends: connections.put_nowait(ends), f"{folder.name}/socket")
        self.addCleanup(server.close)
        self.process = await self.start(MOD_SOCKET=f"{folder.name}/socket", MOD_TOKEN="t")
        self.reader, self.writer = await asyncio.wait_for(connections.get(), 60)
        self.addCleanup(self.writer.close)
        self.send(id=(await self.receive())["id"], result={"id": "m", "dataDir": "/", "baseUrl": "", "features": []})
        self.send(id=1, method="activate", params={})
        self.assertIn("tools", (await self.receive())["result"])

    def send(self, **message):
        self.writer.write(json.dumps(message).encode() + b"\n")

    async def receive(self):
        return json.loads(await asyncio.wait_for(self.reader.readline(), 60))

    async def test_started_by_hand_it_says_how_to_run_it(self):
        _, errors = await (await self.start()).communicate()
        self.assertIn(b"modhost dev .", errors)

    async def test_it_logs_under_the_call_and_outlives_json_that_python_cannot_read(self):
        await self.activate()
        arguments = b'{"a":"}]\\"","b":' + b"[" * 200_000 + b"]" * 200_000 + b"}"
        self.writer.write(b'{"params":{"name":"log","arguments":%s},"id":2,"method":"tool.call"}\n' % arguments)
        refusal = await self.receive()
        self.assertEqual((refusal["id"], refusal["error"]["data"]), (2, {"status": 400}))
        self.send(id=3, method="tool.call", params={"name": "log"})
        entry = {"level": "warn", "message": "from a thread", "fields": {"n": 1}, "parent": 3}
        self.assertEqual([(await self.receive())["params"], (await self.receive())["id"]], [entry, 3])
        self.send(id=4, method="deactivate", params={})
        self.assertEqual(await self.receive(), {"jsonrpc": "2.0", "id": 4, "result": None})
        self.assertEqual((await self.process.communicate(), self.process.returncode), ((None, b""), 0))

    async def test_it_exits_when_the_socket_closes_although_a_thread_hangs(self):
        await self.activate()
        self.send(id=2, method="tool.call", params={"name": "hang"})
        self.assertEqual((await self.receive())["params"]["message"], "hanging")
        self.writer.close()
        self.assertEqual(await asyncio.wait_for(self.process.wait(), 60), 0)
