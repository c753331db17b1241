"""Uses the Python client. Usage: use.py ROOT PACKAGE"""

import json
import sys
import threading
from http.client import HTTPConnection
from pathlib import Path
from unittest import TestCase

from modhost_client import Host, HostError, Rejected, ServiceError, User

root, package = sys.argv[1:]
check = TestCase()
user = User("red/../1", {"tenant": "red"})


def who(call, input):
    if input == "refuse":
        raise ServiceError("not_yours", "no")
    return [call.mod, call.caller.id, call.caller.claims["tenant"], call.caller.via]


with Host.start(root) as host:
    host.serve("app", {"who": who})
    point = host.first("p")
    check.assertIsNone(point.run("x", user))
    check.assertEqual(host.install(Path(package), enable=True)["extends"], {"p": 0})
    check.assertEqual(point.run("x", user), ["m", user.id, "red", ["m"]])
    check.assertEqual([point.run("refuse", user), point.run("x")], ["not_yours", "internal"])
    check.assertEqual(host.all("p").run("refuse"), {"m": "not_yours"})
    with check.assertRaises(Rejected) as rejected:
        host.chain("p").run("bad", user)
    check.assertEqual((rejected.exception.mod, rejected.exception.reason), ("m", "No."))

    with Host.start(root) as attached:
        attached.set_setting("m", "size", 3)
    host.set_secret("m", "key", "some-key")
    host.set_policy("m", "timeouts.callMs", 90000)
    host.emit("seen")
    check.assertEqual((host.call_tool("m", "size", user=user), host.settings("m")), (3, {"size": 3}))
    connection = HTTPConnection(host.url.removeprefix("http://"))
    connection.request(
        "GET", "/api/mods/m/", headers={"authorization": f"Bearer {host.user_token(user, ttl_ms=60000)}"}
    )
    check.assertEqual(json.load(connection.getresponse()), user.claims)
    check.assertEqual(host.erase_user(user.id), ["m"])

    heard = []
    listener = threading.Thread(target=lambda: heard.append(next(host.changes())))
    listener.start()
    while not heard:
        host.disable("m")
        host.enable("m")
    check.assertEqual(heard, ["m"])
    with check.assertRaises(HostError) as refused:
        host.rollback("m")
    check.assertEqual(refused.exception.code, "conflict")
    host.uninstall("m", purge=True)
    check.assertEqual(host.mods(), [])
with check.assertRaises(HostError):
    Host.attach(root)
print("all is well")
