import unittest

from modhost_sdk import Client, DefinitionError, Mod, Tx, Upload


class Definitions(unittest.TestCase):
    def test_a_function_that_cannot_be_a_handler_is_told_why(self):
        def blocking(): ...
        async def untyped(name): ...
        async def two_bodies(a: dict, b: dict): ...
        async def both(tx: Tx, upload: Upload): ...
        async def of_socket(client: Client): ...
        async def odd(number: complex): ...
        async def listed(id: list[int]): ...
        async def yields():
            yield

        for function, words in [
            (blocking, "async def"),
            (untyped, "`name` has no type"),
            (two_bodies, "`a` and `b` would each be the body"),
            (both, "Upload cannot be read again"),
            (of_socket, "it takes Client"),
            (odd, "in `number`, complex cannot be JSON"),
            (listed, "`id` is in the path"),
            (yields, "it yields"),
        ]:
            with self.assertRaisesRegex(DefinitionError, f"`{function.__name__}` cannot be the route POST .*{words}"):
                Mod().post("/{id}")(function)

    def test_a_misused_decorator_is_explained(self):
        async def handler(): ...

        mod = Mod()
        mod.get("/")(handler)
        with self.assertRaisesRegex(DefinitionError, "already has a handler"):
            mod.get("/")(handler)
        with self.assertRaisesRegex(DefinitionError, "needs parentheses"):
            mod.tool(handler)
        with self.assertRaisesRegex(DefinitionError, "starts with a slash"):
            mod.get("notes")
