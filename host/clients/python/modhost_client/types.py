"""What goes to the host, and what comes back."""

from dataclasses import dataclass, field
from typing import Any, TypedDict


@dataclass(frozen=True)
class User:
    """One of the application's users. Mods keep their data under the id, so no two tenants may share one."""

    id: str
    claims: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Caller:
    """Whom a mod acts for. The host alone sets it."""

    kind: str
    id: str | None
    claims: dict[str, Any]
    via: list[str]


@dataclass(frozen=True)
class ServiceCall:
    mod: str
    caller: Caller


class ModStatus(TypedDict):
    """The main fields of a mod's status. /api/v1/openapi.json has all of them."""

    id: str
    name: str
    version: str | None
    enabled: bool
    state: str
    error: str | None
    pids: list[int]
    permissions: dict[str, Any]
    extends: dict[str, int]
    dependsOn: dict[str, str]
    notes: list[str]


class HostError(Exception):
    """A request that the host has refused, or that has not reached it. The status is then 0."""

    def __init__(self, status: int, code: str, message: str, hint: str | None = None) -> None:
        super().__init__(f"{message}; {hint}" if hint else message)
        self.status, self.code, self.message, self.hint = status, code, message, hint


class Rejected(HostError):
    """A mod has rejected a point's input. `reason` is for the user."""

    def __init__(self, message: str, mod: str, reason: str) -> None:
        super().__init__(422, "rejected", message)
        self.mod, self.reason = mod, reason


class ServiceError(Exception):
    """Raise it in a service's method, for the mod to see. Of any other exception it sees nothing."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
