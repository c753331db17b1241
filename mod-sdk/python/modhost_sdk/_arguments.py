"""Reads a handler's arguments from a call: from its path, its query, its body or its message."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, TypeVar, get_args, get_origin
from urllib.parse import parse_qs

from ._json import Object, loads
from ._peer import Message
from ._shapes import Field, Shape, Unfit, alternatives, record
from .call import Call
from .errors import Refusal
from .host import Host
from .sockets import Client

T = TypeVar("T")


class Place(Enum):
    BODY = "body"
    QUERY = "query"


# `Body[str]` and `Query[list[str]]` say where a route's parameter comes from, when its type suggests the other place.
Body = Annotated[T, Place.BODY]
Query = Annotated[T, Place.QUERY]


@dataclass
class Sources:
    host: Host
    call: Call | None = None
    message: Message | None = None
    input: Any = None
    client: Client | None = None


Reader = Callable[[Any], Object]
"""Takes the `Sources`, and gives some of a handler's keyword arguments."""


def place_of(annotation: Any) -> Place | None:
    notes = [note for each in alternatives(annotation) if get_origin(each) is Annotated for note in get_args(each)]
    return next((note for note in notes if isinstance(note, Place)), None)


def json_types(schema: Object) -> set[str]:
    """The types that a schema allows, other than null."""
    if "anyOf" in schema:
        return {kind for each in schema["anyOf"] for kind in json_types(each)}
    return {schema.get("type", "string" if "enum" in schema else "any")} - {"null"}


def is_scalar(schema: Object) -> bool:
    return not json_types(schema) & {"object", "array", "any"}


def items_of(schema: Object) -> Object | None:
    """The schema of a list's items, if the schema is that of a list or an optional one."""
    return next((each["items"] for each in schema.get("anyOf", [schema]) if "items" in each), None)


def checked(place: str, parse: Callable[[Any], Any], value: Any) -> Any:
    try:
        return parse(value)
    except Unfit as unfit:
        raise Refusal(400, f"in the {place}: {unfit}") from None
    except RecursionError:
        raise Refusal(400, f"the {place} is nested too deeply") from None


def _typed(schema: Object, text: str) -> Any:
    """The JSON value that a text in a URL stands for."""
    kinds = json_types(schema)
    if "boolean" in kinds and text.lower() in ("true", "false", "1", "0"):
        return text.lower() in ("true", "1")
    if kinds & {"integer", "number"} and re.fullmatch(r"[+-]?[0-9]{1,100}", text):
        return int(text)
    if "number" in kinds and re.fullmatch(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?", text):
        return float(text)
    return text


def path_reader(fields: list[Field]) -> Reader:
    shape = record(fields, dict)

    def read(sources: Any) -> Any:
        given = {field.name: _typed(field.shape.schema, sources.call.params.get(field.name, "")) for field in fields}
        return checked("path", shape.parse, given)

    return read


def query_reader(fields: list[Field]) -> Reader:
    shape = record(fields, dict)
    items = {field.name: items_of(field.shape.schema) for field in fields}

    def read(sources: Any) -> Any:
        query = parse_qs(sources.call.query, keep_blank_values=True)
        given: Object = {}
        for field in fields:
            if texts := query.get(field.name):
                item = items[field.name]
                is_list = item is not None
                values = [_typed(field.shape.schema if item is None else item, text) for text in texts]
                given[field.name] = values if is_list else values[-1]
        return checked("query", shape.parse, given)

    return read


def _json_in(place: str, body: bytes) -> Any:
    try:
        return loads(body)
    except ValueError as error:
        raise Refusal(400, f"the {place} is not JSON: {error}") from None


def _absent(field: Field, complaint: str) -> Object:
    """With no input, a default applies, and a type whose fields are all optional is still made."""
    if not field.required:
        return {}
    empty: Any
    for empty in (None, {}):
        if field.shape.fits(empty):
            return {field.name: field.shape.parse(empty)}
    raise Refusal(400, complaint)


def body_reader(field: Field) -> Reader:
    def read(sources: Any) -> Object:
        if "json" in sources.message.value:
            value = sources.message.value["json"]
        elif body := sources.message.body():
            value = _json_in("body", body)
        else:
            return _absent(field, "this route needs a JSON body")
        return {field.name: checked("body", field.shape.parse, value)}

    return read


def input_reader(field: Field) -> Reader:
    def read(sources: Any) -> Object:
        if sources.input is None:
            return _absent(field, "this handler needs a payload")
        return {field.name: checked("input", field.shape.parse, sources.input)}

    return read


def raw_message_reader(name: str, kinds: set[Any]) -> Reader:
    def read(sources: Any) -> Object:
        text = sources.message.value.get("text")
        if text is not None and str in kinds:
            return {name: text}
        if bytes not in kinds:
            raise Refusal(400, "this socket takes only text")
        return {name: sources.message.body()}

    return read


def json_message_reader(name: str, shape: Shape) -> Reader:
    return lambda sources: {name: checked("message", shape.parse, _json_in("message", sources.message.body()))}
