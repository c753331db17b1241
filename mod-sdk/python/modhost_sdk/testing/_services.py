"""Answers the mod's requests as a host would."""

import base64
import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from .._json import Object
from .._peer import CONFLICT, FAILED, METHOD_NOT_FOUND, Fault
from ..errors import HostError
from ._storage import MemoryStorage, Transaction
from .sockets import Subscriber

_REFUSED_IN_TRANSACTIONS = {
    "settings.set",
    "settings.delete",
    "secrets.set",
    "secrets.clear",
    "scheduler.delete",
    "scheduler.trigger",
}


@dataclass
class Served:
    """A call that the mod has been given."""

    user: str | None = None
    transaction: Transaction | None = None
    has_ended: bool = False


def _refusal(code: str, message: str) -> Fault:
    return Fault(FAILED, message, {"code": code})


@dataclass
class Services:
    defaults: Object
    settings: Object
    stand_ins: dict[str, Callable[[Any], Any]]
    secrets: defaultdict[str | None, Object] = field(default_factory=lambda: defaultdict(dict))
    storage: MemoryStorage = field(default_factory=MemoryStorage)
    jobs: dict[str, Object] = field(default_factory=dict)
    triggered: list[str] = field(default_factory=list)
    subscribers: dict[str, Subscriber] = field(default_factory=dict)
    published: list[tuple[str, str]] = field(default_factory=list)
    calls: dict[int, Served] = field(default_factory=dict)

    async def answer(self, method: str, params: Object) -> Any:
        call = self.calls.get(params.pop("parent", 0), Served())
        service, _, verb = method.partition(".")
        if call.transaction and call.has_ended:
            raise _refusal("transaction_ended", "the call has been answered")
        if call.transaction and method in _REFUSED_IN_TRANSACTIONS:
            raise _refusal("in_transaction", "a transactional call may run again, so it cannot do this")
        user = None
        if params.pop("user", False):
            if call.has_ended:
                raise _refusal("call_ended", "the call has been answered")
            if (user := call.user) is None:
                raise _refusal("no_user", "the caller is no user")
        if method == "mods.call":
            return {"json": await self._stand_in(f"{params['mod']}.{params['tool']}", params["arguments"])}
        if service == "settings":
            return _values(verb, self.settings, self.defaults, params)
        if service == "secrets":
            return _values(verb, self.secrets[user], {}, params)
        if service not in ("storage", "scheduler", "sockets") or method in self.stand_ins:
            return await self._stand_in(method, params.get("input", params))
        transaction = call.transaction or Transaction()
        if service == "storage":
            result = getattr(self.storage, verb)(user, transaction, params)
        elif service == "scheduler":
            result = self._schedule(verb, transaction, params)
        else:
            result = None
            transaction.effects.append(partial(self._push, verb, params))
        if not call.transaction:
            self.storage.commit(transaction)
        return result

    async def _stand_in(self, name: str, input: Any) -> Any:
        if name not in self.stand_ins:
            raise Fault(METHOD_NOT_FOUND, f'nothing answers for this; give TestHost stand_ins={{"{name}": function}}')
        try:
            result = self.stand_ins[name](input)
            return await result if inspect.isawaitable(result) else result
        except HostError as error:
            raise _refusal(error.code, str(error)) from None

    def _schedule(self, verb: str, transaction: Transaction, params: Object) -> Any:
        if verb == "list":
            return {"items": [self.jobs[id] for id in sorted(self.jobs)], "nextCursor": None}
        id = params["id"]
        if verb == "set":
            job = params | {"paused": False, "nextRunAt": params.get("at"), "lastRun": None}
            transaction.effects.append(lambda: self.jobs.update({id: job}))
            return job
        if verb == "delete":
            return self.jobs.pop(id, None) is not None
        if id not in self.jobs:
            raise _refusal("scheduled_job_not_found", f"there is no job `{id}`")
        if verb == "trigger":
            self.triggered.append(id)
            return {"id": f"run-{len(self.triggered)}", "jobId": id, "status": "queued"}
        if verb == "get":
            return self.jobs[id]
        raise Fault(METHOD_NOT_FOUND, f'give TestHost stand_ins={{"scheduler.{verb}": function}}')

    def _push(self, verb: str, params: Object) -> None:
        if verb == "publish":
            self.published.append((params["topic"], params["text"]))
            for subscriber in self.subscribers.values():
                if params["topic"] in subscriber.topics:
                    subscriber.deliver(params["text"])
        elif client := self.subscribers.get(params["socket"]):
            if verb == "close":
                client.end(params["code"], params["reason"])
            else:
                client.deliver(params["text"] if "text" in params else base64.b64decode(params["base64"]))


def _values(verb: str, stored: Object, defaults: Object, params: Object) -> Any:
    if verb == "list":
        return defaults | stored
    key = params["key"]
    value = stored.get(key, defaults.get(key))
    if verb == "get":
        return value
    if verb == "set":
        is_expected = key not in stored if params.get("expect") is None else params["expect"] == value
        if "expect" in params and not is_expected:
            raise Fault(CONFLICT, f"`{key}` does not have the expected value")
        stored[key] = params["value"]
        return None
    was_stored = key in stored
    if verb != "has":
        stored.pop(key, None)
    return was_stored
