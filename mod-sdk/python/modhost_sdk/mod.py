"""Defines a mod with decorators."""

from collections.abc import Callable
from typing import Literal, TypeVar

from ._asgi import Application, Mount
from ._definition import Definition
from ._handler import Function, Handler
from ._json import Object, milliseconds, present
from ._points import Point
from ._process import run
from .call import Call, Caller
from .errors import DefinitionError
from .host import Host
from .sockets import Client
from .storage import Tx
from .upload import Upload

F = TypeVar("F", bound=Function)
Access = Literal["operator", "agent", "user", "public"]

_OF_A_CALL = (Host, Call, Caller)


def _checked_path(path: str) -> str:
    if not isinstance(path, str) or not path.startswith("/"):
        raise DefinitionError(f'a path starts with a slash, as in @mod.get("/notes"), and {path!r} does not')
    return path


def _checked_name(name: str | None, decorator: str) -> None:
    if callable(name):
        raise DefinitionError(f"@mod.{decorator} needs parentheses: write @mod.{decorator}(...)")


class RouteDecorator:
    """Adds routes with one HTTP method."""

    def __init__(self, definition: Definition, method: str) -> None:
        self._definition = definition
        self._method = method

    def __call__(
        self,
        path: str,
        *,
        access: Access = "operator",
        idempotent: bool | None = None,
        timeout: float | None = None,
        max_body_bytes: int | None = None,
    ) -> Callable[[F], F]:
        """Adds a route.

        A parameter that is named in the path comes from there. One of a simple type comes from the query, and any
        other is the JSON body. The handler returns a `Response`, `bytes`, or a value that is sent as JSON.
        """
        _checked_path(path)

        def add(function: F) -> F:
            handler = Handler(function, f"the route {self._method} {path}", *_OF_A_CALL, Tx, Upload)
            path_schema = handler.take_path(path)
            query_schema = handler.take_query(with_lists=self._method in ("GET", "HEAD", "DELETE"))
            if handler.takes(Upload):
                handler.take_nothing_more()
                if handler.takes(Tx):
                    raise handler.mistake("an Upload cannot be read again, as a Tx may need; use host.storage")
            registration = present(
                method=self._method,
                path=path,
                access=access,
                idempotent=idempotent,
                timeoutMs=milliseconds(timeout),
                maxBodyBytes=max_body_bytes,
                transactional=handler.takes(Tx),
                streamBody=handler.takes(Upload),
                rawBody=handler.take_raw_body(),
                summary=(handler.description or "").partition("\n")[0] or None,
                pathSchema=path_schema,
                querySchema=query_schema,
                bodySchema=handler.take_body(),
                responseSchema=handler.output_schema(),
            )
            self._definition.handle("route.call", f"{self._method} {path}", handler)
            self._definition.register("routes", registration)
            return function

        return add


class Socket:
    """A path that takes WebSockets. What a handler returns goes to the client: a `str`, `bytes`, or else JSON."""

    def __init__(self, definition: Definition, registration: Object) -> None:
        self._definition = definition
        self._registration = registration

    def on_open(self, function: F) -> F:
        """Runs before the client is accepted, and may take query parameters. A `Refusal` turns the client away."""
        handler = self._handler(function)
        handler.take_query(with_lists=True)
        self._add("socket.open", handler)
        return function

    def on_message(self, function: F) -> F:
        """Takes the message as `str`, as `bytes`, as `str | bytes`, or as any other type that is parsed from JSON."""
        handler = self._handler(function)
        handler.take_message()
        self._add("socket.message", handler)
        return function

    def on_close(self, function: F) -> F:
        self._add("socket.close", self._handler(function))
        return function

    def _handler(self, function: Function) -> Handler:
        path = self._registration["path"]
        handler = Handler(function, f"a handler of the socket {path}", *_OF_A_CALL, Tx, Client)
        handler.take_path(path)
        return handler

    def _add(self, method: str, handler: Handler) -> None:
        handler.take_nothing_more()
        self._definition.handle(method, self._registration["path"], handler)
        if handler.takes(Tx):
            self._registration["transactional"] = True


class Mod:
    """A mod. Its handlers are `async def` functions, and the types of their parameters say what they get.

    Every `timeout` is in seconds, and takes the place of the manifest's `timeouts.callMs`.
    """

    def __init__(self) -> None:
        self._definition = Definition()
        self.get = RouteDecorator(self._definition, "GET")
        self.head = RouteDecorator(self._definition, "HEAD")
        self.post = RouteDecorator(self._definition, "POST")
        self.put = RouteDecorator(self._definition, "PUT")
        self.patch = RouteDecorator(self._definition, "PATCH")
        self.delete = RouteDecorator(self._definition, "DELETE")
        self.options = RouteDecorator(self._definition, "OPTIONS")

    def tool(
        self,
        name: str | None = None,
        *,
        title: str | None = None,
        read_only: bool | None = None,
        idempotent: bool | None = None,
        destructive: bool | None = None,
        mod_authorized: bool = False,
        timeout: float | None = None,
    ) -> Callable[[F], F]:
        """Adds a tool, with the function's name and docstring. Its schemas come from the function's types."""
        _checked_name(name, "tool")

        def add(function: F) -> F:
            handler = Handler(function, "a tool", *_OF_A_CALL, Tx)
            output = handler.output_schema() or {}
            registration = present(
                name=name or function.__name__,
                description=handler.description,
                inputSchema=handler.take_arguments(),
                # MCP describes only results that are objects.
                outputSchema=output if "properties" in output else None,
                annotations=present(
                    title=title, readOnlyHint=read_only, idempotentHint=idempotent, destructiveHint=destructive
                ),
                availability="mod-authorized" if mod_authorized else None,
                transactional=handler.takes(Tx),
                timeoutMs=milliseconds(timeout),
            )
            self._definition.handle("tool.call", registration["name"], handler)
            self._definition.register("tools", registration)
            return function

        return add

    def socket(
        self, path: str, *, access: Access = "operator", idempotent: bool | None = None, timeout: float | None = None
    ) -> Socket:
        """Adds a path that takes WebSockets. Give it handlers with the decorators of what this returns."""
        registration = present(
            path=_checked_path(path), access=access, idempotent=idempotent, timeoutMs=milliseconds(timeout)
        )
        self._definition.register("sockets", registration)
        return Socket(self._definition, registration)

    def mount(
        self,
        prefix: str,
        application: Application,
        *,
        access: Access = "operator",
        timeout: float | None = None,
        max_body_bytes: int | None = None,
    ) -> None:
        """Gives an ASGI application every request at `prefix` and below that no route with as specific a path takes.

        A request's `state` has `caller`, `call` and `host`. The state of the lifespan has `host`.
        """
        if not callable(application):
            raise DefinitionError(f"mount takes an ASGI application, such as FastAPI(), and not {application!r}")
        mount = Mount(_checked_path(prefix).rstrip("/"), application)
        options = present(access=access, timeoutMs=milliseconds(timeout), maxBodyBytes=max_body_bytes)
        for path in filter(None, (mount.prefix, f"{mount.prefix}/", f"{mount.prefix}/{{*rest}}")):
            self._definition.handle("route.call", f"* {path}", mount)
            self._definition.register("routes", {"method": "*", "path": path, "streamBody": True} | options)
        self._definition.mounts.append(mount)

    def extend(self, point: str, *, mode: Literal["chain", "first", "all"] = "chain") -> Callable[[F], F]:
        """Handles an extension point. The handler returns an output, returns `None` to pass, or raises `Reject`."""
        _checked_name(point, "extend")

        def add(function: F) -> F:
            handler = Handler(function, f"the handler of the point `{point}`", *_OF_A_CALL)
            field = handler.take_input()
            shape = field.shape if field else None
            schemas = present(
                inputSchema=shape.schema or None if shape else None,
                outputSchema=handler.output_schema(without_none=True),
            )
            self._definition.handle("point.call", point, Point(handler, shape, mode == "chain"))
            self._definition.register("points", {"name": point, "mode": mode} | schemas)
            return function

        return add

    def job(self, name: str | None = None, *, timeout: float | None = None) -> Callable[[F], F]:
        """Handles the jobs that name it, and takes their payload. It needs the permission `scheduler`."""
        _checked_name(name, "job")
        return self._listener("jobs", "job.run", name, timeout)

    def on_event(self, name: str, *, timeout: float | None = None) -> Callable[[F], F]:
        """Handles the application's events, where a last `*` matches any rest. It needs the permission `events`."""
        _checked_name(name, "on_event")
        return self._listener("events", "event.deliver", name, timeout)

    def on_start(self, function: F) -> F:
        """Runs before the mod serves. An exception fails the start."""
        handler = Handler(function, "run at the start", Host)
        handler.take_nothing_more()
        self._definition.on_start.append(handler)
        return function

    def on_stop(self, function: F) -> F:
        """Runs when the mod deactivates, the last one added first. It does not run after a crash."""
        handler = Handler(function, "run at the stop", Host)
        handler.take_nothing_more()
        self._definition.on_stop.append(handler)
        return function

    def on_change(self, function: F) -> F:
        """Runs when a setting or a secret has changed, and may take the `Change`."""
        handler = Handler(function, "run at a change", Host)
        handler.take_input()
        self._definition.on_change.append(handler)
        return function

    def run(self) -> None:
        """Connects to the host that has started this process, and serves until the host ends it."""
        run(self._definition)

    def _listener(self, section: str, method: str, name: str | None, timeout: float | None) -> Callable[[F], F]:
        def add(function: F) -> F:
            handler = Handler(function, f"a handler of {section}", *_OF_A_CALL, Tx)
            handler.take_input()
            registration = present(
                name=name or function.__name__, transactional=handler.takes(Tx), timeoutMs=milliseconds(timeout)
            )
            self._definition.handle(method, registration["name"], handler)
            self._definition.register(section, registration)
            return function

        return add
