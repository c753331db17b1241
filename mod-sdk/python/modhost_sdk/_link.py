"""Sends the mod's requests to the host, each under the call that causes it."""

from dataclasses import dataclass, replace
from typing import Any

from ._json import Object, present
from ._peer import CONFLICT, INVALID_PARAMS, METHOD_NOT_FOUND, TOO_LARGE, Fault, Message, Peer
from .call import current_parent
from .errors import HostError

_CODES = {
    CONFLICT: "conflict",
    TOO_LARGE: "too_large",
    -32003: "overloaded",
    -32004: "permission_denied",
    INVALID_PARAMS: "invalid_arguments",
    METHOD_NOT_FOUND: "unknown_method",
}


@dataclass(frozen=True)
class Link:
    peer: Peer
    features: tuple[str, ...]
    parent: int | None = None
    is_users: bool = False

    def for_user(self) -> "Link":
        # An older host would ignore `user`, and mix all users' data.
        if "points" not in self.features:
            raise HostError("unsupported", "this host keeps no data for each user; upgrade it")
        return replace(self, parent=self.parent or current_parent(), is_users=True)

    async def ask(self, method: str, params: Object) -> Any:
        context = present(parent=self.parent or current_parent(), user=self.is_users or None)
        try:
            return (await self.peer.ask(method, Message(params | context))).value
        except Fault as fault:
            raise HostError(fault.data.get("code") or _CODES.get(fault.code, "failed"), f"{method}: {fault}") from None
