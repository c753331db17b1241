import asyncio
import unittest
from dataclasses import dataclass
from datetime import datetime

from modhost_sdk import Batch, Call, Change, Collection, Host, HostError, Job, Mod, Refusal, Tx
from modhost_sdk.testing import TestHost, user


@dataclass
class Note:
    text: str


NOTES = Collection("a/notes", int, Note)
mod = Mod()


@mod.post("/notes")
async def add(tx: Tx, host: Host, note: Note) -> int:
    id = await tx.next_id(NOTES)
    await tx.collection(NOTES).put(id, note)
    await tx.schedule(Job(f"mail-{id}", handler="mail", payload=id))
    await host.sockets.publish("notes", note)
    if note.text == "refuse":
        raise Refusal(400, "no")
    if note.text == "setting":
        await host.settings.set("a", 1)
    return id


@mod.get("/notes")
async def notes(host: Host) -> list[Note]:
    return await host.storage.collection(NOTES).all()


@mod.job()
async def mail(tx: Tx, id: int) -> Note | None:
    return await tx.collection(NOTES).get(id)


@mod.on_event("order.*")
async def order(call: Call, note: Note) -> list:
    return [call.delivery.name, note.text]


@mod.post("/ids", access="user")
async def ids(tx: Tx) -> list[int]:
    return sorted(await asyncio.gather(*(tx.for_user().next_id("n") for _ in range(3))))


class Transactions(unittest.IsolatedAsyncioTestCase):
    async def test_writes_jobs_and_messages_commit_once_or_not_at_all(self):
        async with TestHost(mod) as host:
            self.assertEqual((await host.post("/notes", {"text": "refuse"})).status, 400)
            self.assertIn("may run again", (await host.post("/notes", {"text": "setting"})).error)
            self.assertEqual((await host.post("/notes", {"text": "a"}, crash_before_commit=True)).json(), 1)
            self.assertEqual(host.stored(), {"a%2Fnotes#id": 1, "a%2Fnotes/00000000000000000001": {"text": "a"}})
            self.assertEqual((list(host.jobs), host.published), (["mail-1"], [("notes", '{"text":"a"}')]))
            self.assertEqual((await host.run_job("mail-1")).json(), {"text": "a"})

    async def test_a_collection_is_read_across_pages_and_checked(self):
        stored = {NOTES.key_of(id): Note(str(id)) for id in range(1200)}
        async with TestHost(mod, stored=stored) as host:
            self.assertEqual([note["text"] for note in (await host.get("/notes")).json()], list(map(str, range(1200))))
        async with TestHost(mod, stored={NOTES.key_of(1): 5}) as host:
            self.assertIn("does not fit its type", (await host.get("/notes")).error)

    async def test_each_user_has_a_view(self):
        async with TestHost(mod) as host:
            counts = [(await host.post("/ids", caller=user(id))).json() for id in ("u1", "u1", "u2")]
            self.assertEqual(counts, [[1, 2, 3], [4, 5, 6], [1, 2, 3]])
            self.assertEqual((host.stored(), host.stored(user="u2")), ({}, {"n#id": 3}))
            self.assertIn("no user", (await host.post("/ids")).error)

    async def test_an_event_reaches_its_pattern(self):
        async with TestHost(mod) as host:
            self.assertEqual((await host.emit("order.paid", {"text": "a"})).json(), ["order.paid", "a"])
            self.assertEqual((await host.emit("order.paid")).error, "this handler needs a payload")

    def test_bad_keys_and_schedules_are_refused(self):
        self.assertRaises(TypeError, NOTES.key_of, "1")
        self.assertRaises(ValueError, NOTES.key_of, -1)
        self.assertRaisesRegex(ValueError, "several schedules", Job, "a", cron="* * * * *", every=5)
        self.assertRaisesRegex(ValueError, "no zone", Job, "a", at=datetime.fromisoformat("2030-01-01"))


class Requests(unittest.IsolatedAsyncioTestCase):
    async def run_at_start(self, function, **options):
        mod = Mod()
        mod.on_start(function)
        async with TestHost(mod, **options) as host:
            return host

    async def test_a_batch_checks_versions(self):
        async def start(host: Host):
            await host.storage.write(Batch().expect("a", None).put("a", 1))
            version = (await host.storage.entry("a")).version
            with self.assertRaises(HostError) as caught:
                await host.storage.write(Batch().put("b", 1).expect("a", version + 1))
            self.assertEqual(caught.exception.code, "conflict")
            await host.storage.write(Batch().expect("a", version).delete("a").put("c", None))

        self.assertEqual((await self.run_at_start(start)).stored(), {"c": None})

    async def test_values_are_replaced_only_as_expected(self):
        async def start(host: Host):
            self.assertEqual([await host.settings.replace("n", old, 2) for old in (None, 1)], [False, True])
            self.assertEqual([await host.secrets.replace("k", None, new) for new in "ab"], [True, False])
            self.assertEqual([await host.secrets.clear("old") for _ in "12"], [True, False])

        host = await self.run_at_start(start, settings={"n": 1}, secrets={"old": "x"})
        self.assertEqual((host.settings, host.secrets), ({"n": 2}, {"k": "a"}))

    async def test_other_mods_and_services_have_stand_ins(self):
        async def start(host: Host):
            await host.storage.put("a", await host.mods.call("stars", "count", {"issue": 7}))
            await host.storage.put("b", await host.services.call("tracker", "title", 7))

        stand_ins = {"stars.count": lambda arguments: arguments["issue"], "tracker.title": str}
        self.assertEqual((await self.run_at_start(start, stand_ins=stand_ins)).stored(), {"a": 7, "b": "7"})
        with self.assertRaisesRegex(AssertionError, "did not start.*stand_ins"):
            await self.run_at_start(start)

    async def test_a_mod_hears_of_changes_and_cleans_up_in_order(self):
        mod, changes, order = Mod(), asyncio.Queue(), []

        async def background():
            try:
                await asyncio.Event().wait()
            finally:
                order.append("task")

        @mod.on_start
        async def start(host: Host):
            host.spawn(background())

        @mod.on_change
        async def changed(change: Change):
            changes.put_nowait(change)

        @mod.on_stop
        async def first():
            order.append("first")

        @mod.on_stop
        async def second():
            order.append("second")
            raise OSError("full")

        with self.assertRaisesRegex(AssertionError, "did not stop cleanly: OSError: full"):
            async with TestHost(mod) as host:
                host.change_setting("n", 1)
                change = await asyncio.wait_for(changes.get(), 10)
        self.assertEqual((change, order), (Change("setting", "n"), ["task", "second", "first"]))
