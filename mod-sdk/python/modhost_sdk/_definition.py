"""All that has been added to a mod."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from ._arguments import Sources
from ._asgi import Mount
from ._json import Object
from .errors import DefinitionError

Callee = Callable[[Sources], Awaitable[Any]]


@dataclass
class Definition:
    registrations: dict[str, list[Object]] = field(default_factory=dict)
    # By the host's method, and the name that it gives for the handler.
    handlers: dict[tuple[str, str], Callee] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    on_start: list[Callee] = field(default_factory=list)
    on_stop: list[Callee] = field(default_factory=list)
    on_change: list[Callee] = field(default_factory=list)

    def handle(self, method: str, name: str, handler: Callee) -> None:
        if (method, name) in self.handlers:
            raise DefinitionError(f"`{name}` already has a handler for {method}; remove or rename one of them")
        self.handlers[method, name] = handler

    def register(self, section: str, registration: Object) -> None:
        self.registrations.setdefault(section, []).append(registration)
