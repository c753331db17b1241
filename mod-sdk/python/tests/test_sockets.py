import unittest
from dataclasses import dataclass

from modhost_sdk import Client, Host, Mod, Refusal, Response
from modhost_sdk.testing import SocketClosed, TestHost


@dataclass
class Line:
    text: str


mod = Mod()
rooms = mod.socket("/rooms/{room}")


@rooms.on_open
async def join(client: Client, room: str, deny: bool = False) -> bytes:
    if deny:
        raise Refusal(403, "not this room")
    client.subscribe(room)
    client.state = []
    return b"\xff"


@rooms.on_message
async def say(host: Host, client: Client, room: str, line: Line) -> int:
    client.state.append(line.text)
    await host.sockets.publish(room, line)
    return len(client.state)


@rooms.on_close
async def leave(host: Host, client: Client) -> None:
    await host.storage.put("closed", [client.close_code, client.state])


@mod.get("/events")
async def events() -> Response:
    return Response.topics("a")


class Sockets(unittest.IsolatedAsyncioTestCase):
    async def test_clients_keep_state_and_share_topics(self):
        async with TestHost(mod) as host:
            first, second = await host.connect("/rooms/a"), await host.connect("/rooms/a")
            events = await host.get("/events")
            await first.send(Line("hi"))
            self.assertEqual([await first.receive() for _ in range(3)], [b"\xff", '{"text":"hi"}', "1"])
            self.assertEqual([await second.receive(), await second.receive_json()], [b"\xff", {"text": "hi"}])
            self.assertEqual(await anext(events.parts), b'data: {"text":"hi"}\n\n')
            await first.close(4321)
            self.assertEqual(host.stored(), {"closed": [4321, ["hi"]]})

    async def test_a_refusal_turns_a_client_away_or_closes_it(self):
        async with TestHost(mod) as host:
            with self.assertRaisesRegex(SocketClosed, "403: not this room"):
                await host.connect("/rooms/a?deny=true")
            client = await host.connect("/rooms/a")
            await client.receive()
            await client.send("{")
            with self.assertRaisesRegex(SocketClosed, "4400: the message is not JSON"):
                await client.receive()
