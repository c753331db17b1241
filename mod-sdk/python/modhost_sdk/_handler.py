"""Checks a function's signature, and decides where each of its arguments comes from."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import MISSING, replace
from typing import Any

from . import _arguments as arguments
from ._arguments import Place, Reader, Sources, is_scalar, items_of, place_of
from ._json import Object
from ._shapes import Field, alternatives, hints_of, record, shape_of
from .call import Call, Caller
from .errors import DefinitionError
from .host import Host
from .sockets import Client
from .storage import Tx
from .upload import Upload

Function = Callable[..., Awaitable[Any]]

_PROVIDERS: dict[Any, Callable[[Any], Any]] = {
    Host: lambda sources: sources.host,
    Call: lambda sources: sources.call,
    Caller: lambda sources: sources.call.caller,
    Client: lambda sources: sources.client,
    Tx: lambda sources: Tx(replace(sources.host._link, parent=sources.call._id)),
    Upload: lambda sources: Upload(sources.host._link.peer, sources.call._id, sources.message.value.get("bodyLength")),
}


def parameter_names(path: str) -> list[str]:
    return [match[1] or match[2] for match in re.finditer(r"/(?:\{\*?([^/}]+)\}|:([^/]+))", path)]


class Handler:
    """A function with the readers of its arguments. Each `take_…` method claims some of the unclaimed parameters."""

    def __init__(self, function: Function, role: str, *provided: type) -> None:
        self._function = function
        self._label = f"`{getattr(function, '__name__', function)}` cannot be {role}"
        if inspect.isasyncgenfunction(function):
            raise self.mistake("it yields; to stream, return Response(generator) from an `async def`")
        if not inspect.iscoroutinefunction(function):
            raise self.mistake("write it with `async def`, and run blocking work with `await asyncio.to_thread(...)`")
        self._hints = hints_of(function)
        self._readers: list[Reader] = []
        self._provided: dict[str, type] = {}
        self._unclaimed: dict[str, inspect.Parameter] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise self.mistake(f"`{parameter}` cannot be passed by name; list each parameter")
            if name not in self._hints:
                raise self.mistake(f"`{name}` has no type; annotate it, as in `{name}: str`")
            hint = self._hints[name]
            if hint in provided:
                self._provided[name] = hint
            elif hint in list(_PROVIDERS):
                allowed = ", ".join(kind.__name__ for kind in provided)
                raise self.mistake(f"it takes {hint.__name__}, and only these are available there: {allowed}")
            else:
                self._unclaimed[name] = parameter

    async def __call__(self, sources: Sources) -> Any:
        values: Object = {}
        for read in self._readers:
            values |= read(sources)
        # Parameters of one type share one object, so that two `Tx` count ids under one lock.
        made = {kind: _PROVIDERS[kind](sources) for kind in self._provided.values()}
        return await self._function(**values, **{name: made[kind] for name, kind in self._provided.items()})

    def mistake(self, problem: str) -> DefinitionError:
        return DefinitionError(f"{self._label}: {problem}")

    def takes(self, kind: type) -> bool:
        return kind in self._provided.values()

    @property
    def description(self) -> str | None:
        return inspect.getdoc(self._function)

    def output_schema(self, *, without_none: bool = False) -> Object | None:
        """`None` if the return type is not given, or is not JSON."""
        kinds = alternatives(self._hints.get("return", Any))
        try:
            schemas = [
                shape_of(kind, output=True).schema for kind in kinds if not without_none or kind is not type(None)
            ]
        except DefinitionError:
            return None
        return {"anyOf": schemas} if len(schemas) > 1 else next(iter(schemas), None) or None

    def take_path(self, path: str) -> Object | None:
        fields = [self._claim(name) for name in parameter_names(path) if name in self._unclaimed]
        for field in fields:
            if not is_scalar(field.shape.schema):
                raise self.mistake(f"`{field.name}` is in the path, so it must be a str, a number or an enum")
        return self._add(arguments.path_reader, fields)

    def take_query(self, *, with_lists: bool) -> Object | None:
        fields = []
        for name in list(self._unclaimed):
            place = place_of(self._hints[name])
            if place is Place.BODY or self._hints[name] is bytes:
                continue
            schema = self._field(name).shape.schema
            items = items_of(schema)
            if is_scalar(schema) or (with_lists or place) and items is not None and is_scalar(items):
                fields.append(self._claim(name))
            elif place:
                raise self.mistake(f"`{name}` is in the query, so it must be a str, a number, a bool or a list of them")
        return self._add(arguments.query_reader, fields)

    def take_raw_body(self) -> bool:
        name = self._only("the body")
        if name is None or self._hints[name] is not bytes:
            return False
        del self._unclaimed[name]
        self._readers.append(lambda sources: {name: sources.message.body()})
        return True

    def take_body(self) -> Object | None:
        if (name := self._only("the body")) is None:
            return None
        field = self._claim(name)
        self._readers.append(arguments.body_reader(field))
        return field.shape.schema

    def take_input(self) -> Field | None:
        if (name := self._only("the input")) is None:
            return None
        field = self._claim(name)
        self._readers.append(arguments.input_reader(field))
        return field

    def take_arguments(self) -> Object:
        """A tool's arguments are its parameters, or the fields of its only parameter."""
        fields = [self._claim(name) for name in list(self._unclaimed)]
        if len(fields) == 1 and "properties" in fields[0].shape.schema:
            self._readers.append(arguments.input_reader(fields[0]))
            return fields[0].shape.schema
        shape = record(fields, dict)
        self._readers.append(lambda sources: arguments.checked("arguments", shape.parse, sources.input or {}))
        return shape.schema

    def take_message(self) -> None:
        if (name := self._only("the message")) is None:
            return
        kinds = set(alternatives(self._hints[name]))
        if kinds <= {str, bytes}:
            del self._unclaimed[name]
            self._readers.append(arguments.raw_message_reader(name, kinds))
        else:
            self._readers.append(arguments.json_message_reader(name, self._claim(name).shape))

    def take_nothing_more(self) -> None:
        for name in self._unclaimed:
            raise self.mistake(f"nothing there gives a value for `{name}`; remove that parameter")

    def _only(self, what: str) -> str | None:
        if len(self._unclaimed) > 1:
            names = " and ".join(f"`{name}`" for name in self._unclaimed)
            raise self.mistake(f"{names} would each be {what}; make them the fields of one dataclass")
        return next(iter(self._unclaimed), None)

    def _field(self, name: str) -> Field:
        try:
            shape = shape_of(self._hints[name])
        except DefinitionError as error:
            raise self.mistake(f"in `{name}`, {error}") from None
        default = self._unclaimed[name].default
        is_required = default is inspect.Parameter.empty
        return Field(name, shape, is_required, MISSING if is_required else default)

    def _claim(self, name: str) -> Field:
        field = self._field(name)
        del self._unclaimed[name]
        return field

    def _add(self, reader: Callable[[list[Field]], Reader], fields: list[Field]) -> Object | None:
        if not fields:
            return None
        self._readers.append(reader(fields))
        return record(fields, dict).schema
