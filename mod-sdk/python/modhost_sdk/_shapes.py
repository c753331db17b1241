"""Derives a JSON Schema and a parser from a type annotation."""

import dataclasses
import inspect
import math
import re
import types
import typing
from collections import abc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import MISSING, dataclass
from datetime import date, datetime
from enum import Enum
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from uuid import UUID

from ._json import Object, dumps, plain, present
from .errors import DefinitionError

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Unfit(ValueError):
    """A value does not fit its type. `path` leads from the whole value to the part at fault."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(f"`{'.'.join(map(str, path))}`: {problem}" if path else problem)
        self.problem = problem
        self.path = path


@dataclass(frozen=True)
class Shape:
    schema: Object
    parse: Callable[[Any], Any]

    def parse_at(self, place: str | int, value: Any) -> Any:
        try:
            return self.parse(value)
        except Unfit as unfit:
            raise Unfit(unfit.problem, place, *unfit.path) from None

    def fits(self, value: Any) -> bool:
        try:
            self.parse(value)
        except Unfit:
            return False
        return True


@dataclass(frozen=True)
class Field:
    name: str
    shape: Shape
    required: bool
    default: Any
    """`MISSING` if there is none."""


def hints_of(owner: Any) -> Object:
    try:
        return typing.get_type_hints(owner, include_extras=True)
    except NameError as error:
        raise DefinitionError(f"{error}; define the types in annotations earlier, at the top of a module") from None


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or else the one type."""
    return get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)


def shape_of(annotation: Any, *, output: bool = False) -> Shape:
    """The schema of an `output` requires the fields that have defaults, since they are always written."""
    return _build(annotation, output, ())


cached_shape: Callable[[Any], Shape] = cache(shape_of)


def record(fields: list[Field], make: Callable[..., Any]) -> Shape:
    """An object with named fields, which become the keyword arguments of `make`. Other fields are ignored."""

    def parse(value: Any) -> Any:
        given = _expect(value, dict, "an object")
        values = {}
        for field in fields:
            if field.name in given:
                values[field.name] = field.shape.parse_at(field.name, given[field.name])
            elif field.required:
                raise Unfit("it is required", field.name)
        try:
            return make(**values)
        except ValueError as error:
            raise Unfit(str(error)) from None

    properties = {field.name: dict(field.shape.schema) for field in fields}
    for field in fields:
        if field.default is not MISSING:
            with suppress(TypeError, ValueError):
                properties[field.name]["default"] = plain(field.default)
    required = [field.name for field in fields if field.required]
    return Shape(present(type="object", properties=properties, required=required or None), parse)


def _mismatch(expected: str, value: Any) -> Unfit:
    return Unfit(f"expected {expected}, not {dumps(value)[:40] if _is_short(value) else 'this value'}")


def _is_short(value: Any) -> bool:
    return value is None or isinstance(value, str | int) or isinstance(value, float) and math.isfinite(value)


def _expect(value: Any, kind: type, expected: str) -> Any:
    # `isinstance` would take a boolean for an integer.
    if type(value) is not kind:
        raise _mismatch(expected, value)
    return value


def _string(value: Any) -> Any:
    if not _expect(value, str, "a string").isascii() and _SURROGATE.search(value):
        raise Unfit("it has a lone surrogate, which is not Unicode")
    return value


def _integer(value: Any) -> Any:
    # JSON Schema counts 2.0 as an integer, so the host lets it through.
    return int(value) if isinstance(value, float) and value.is_integer() else _expect(value, int, "an integer")


def _number(value: Any) -> float:
    with suppress(OverflowError):
        if type(value) in (int, float) and math.isfinite(value):
            return float(value)
    raise _mismatch("a number", value)


def _formatted(name: str, expected: str, read: Callable[[str], Any]) -> Shape:
    def parse(value: Any) -> Any:
        try:
            return read(_expect(value, str, expected))
        except ValueError:
            raise _mismatch(expected, value) from None

    return Shape({"type": "string", "format": name}, parse)


def _read_time(text: str) -> datetime:
    # Python 3.10 reads no `Z`, and only fractions of three or six digits.
    whole, point, rest = text.replace("Z", "+00:00").partition(".")
    zone = rest.lstrip("0123456789")
    fraction = rest.removesuffix(zone).ljust(6, "0")[:6] if point else ""
    return datetime.fromisoformat(whole + point + fraction + zone)


_TYPE_NAMES = {str: "string", int: "integer", bool: "boolean", float: "number", type(None): "null"}
_SIMPLE: dict[Any, Shape] = {
    Any: Shape({}, lambda value: value),
    object: Shape({}, lambda value: value),
    type(None): Shape({"type": "null"}, lambda value: _expect(value, type(None), "null")),
    str: Shape({"type": "string"}, _string),
    bool: Shape({"type": "boolean"}, lambda value: _expect(value, bool, "true or false")),
    int: Shape({"type": "integer"}, _integer),
    float: Shape({"type": "number"}, _number),
    datetime: _formatted("date-time", "a time such as 2030-01-31T09:00:00Z", _read_time),
    date: _formatted("date", "a date such as 2030-01-31", date.fromisoformat),
    UUID: _formatted("uuid", "a UUID", UUID),
}


def _build(annotation: Any, output: bool, enclosing: tuple[type, ...]) -> Shape:
    def inner(part: Any) -> Shape:
        return _build(part, output, enclosing)

    if isinstance(annotation, str):
        # Python 3.10 leaves the name in `list["Task"]` as a text.
        annotation = next((kind for kind in enclosing if kind.__name__ == annotation), annotation)
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        shape = inner(parts[0])
        description = next((note for note in parts[1:] if isinstance(note, str)), None)
        return Shape(shape.schema | present(description=description), shape.parse)
    if isinstance(annotation, typing.NewType):
        return inner(annotation.__supertype__)
    if origin in (Union, types.UnionType):
        return _union([inner(part) for part in parts])
    if origin is Literal:
        return _choice(list(parts))
    if origin in (list, abc.Sequence):
        return _list(inner(parts[0] if parts else Any))
    if origin in (dict, abc.Mapping) and (not parts or parts[0] is str):
        return _dict(inner(parts[1] if parts else Any))
    if annotation in _SIMPLE:
        return _SIMPLE[annotation]
    if annotation in enclosing:
        # A type that contains itself is parsed to any depth, and described to the first.
        return Shape({"type": "object"}, lambda value: cached_shape(annotation).parse(value))
    if isinstance(annotation, type) and not parts:
        if issubclass(annotation, Enum):
            return _choice(list(annotation))
        if hasattr(annotation, "model_validate"):
            return _model(annotation, output)
        if dataclasses.is_dataclass(annotation):
            return _dataclass(annotation, output, (*enclosing, annotation))
        if hasattr(annotation, "__required_keys__"):
            return _typed_dict(annotation, output, (*enclosing, annotation))
    raise DefinitionError(
        f"{inspect.formatannotation(annotation)} cannot be JSON; use str, int, float, bool, a list, a dict with str "
        "keys, a Literal, an enum, a dataclass, a TypedDict or a pydantic model"
    )


def _union(shapes: list[Shape]) -> Shape:
    def parse(value: Any) -> Any:
        problems = []
        for shape in shapes:
            try:
                return shape.parse(value)
            except Unfit as unfit:
                if shape.schema.get("type") != "null":
                    problems.append(unfit)
        raise problems[0] if len(problems) == 1 else Unfit("; or ".join(str(each)[:200] for each in problems))

    return Shape({"anyOf": [shape.schema for shape in shapes]}, parse)


def _choice(choices: list[Any]) -> Shape:
    values = plain(choices)

    def parse(value: Any) -> Any:
        for choice, written in zip(choices, values):
            if type(value) is type(written) and value == written:
                return choice
        raise _mismatch(f"one of {', '.join(map(dumps, values))}", value)

    kinds = {_TYPE_NAMES.get(type(value)) for value in values}
    return Shape(present(type=kinds.pop() if len(kinds) == 1 else None, enum=values), parse)


def _list(item: Shape) -> Shape:
    def parse(value: Any) -> Any:
        return [item.parse_at(index, each) for index, each in enumerate(_expect(value, list, "a list"))]

    return Shape({"type": "array", "items": item.schema}, parse)


def _dict(item: Shape) -> Shape:
    def parse(value: Any) -> Any:
        return {name: item.parse_at(name, each) for name, each in _expect(value, dict, "an object").items()}

    return Shape({"type": "object", "additionalProperties": item.schema or True}, parse)


def _dataclass(kind: Any, output: bool, enclosing: tuple[type, ...]) -> Shape:
    hints = hints_of(kind)
    fields = []
    for field in dataclasses.fields(kind):
        if field.init or output:
            has_default = field.default is not MISSING or field.default_factory is not MISSING
            shape = _build(hints[field.name], output, enclosing)
            fields.append(Field(field.name, shape, output or not has_default, field.default))
    return record(fields, kind)


def _typed_dict(kind: Any, output: bool, enclosing: tuple[type, ...]) -> Shape:
    fields = []
    for name, hint in hints_of(kind).items():
        required = name in kind.__required_keys__
        # By name, since these come from `typing_extensions` on Python 3.10.
        wrapper = getattr(get_origin(hint), "_name", None)
        if wrapper in ("Required", "NotRequired"):
            required, hint = wrapper == "Required", get_args(hint)[0]
        fields.append(Field(name, _build(hint, output, enclosing), required, MISSING))
    return record(fields, dict)


def _model(kind: Any, output: bool) -> Shape:
    def parse(value: Any) -> Any:
        try:
            return kind.model_validate(value)
        except ValueError as error:
            if not hasattr(error, "errors"):
                raise Unfit(str(error)) from None
            first = error.errors()[0]
            raise Unfit(first["msg"], *first["loc"]) from None

    schema = dict(kind.model_json_schema(mode="serialization" if output else "validation"))
    definitions = schema.pop("$defs", {})
    return Shape(_inlined(schema, definitions, ()), parse)


def _inlined(schema: Any, definitions: Object, enclosing: tuple[str, ...]) -> Any:
    """A model's references start at its own root, so they would break inside another schema."""
    if isinstance(schema, list):
        return [_inlined(each, definitions, enclosing) for each in schema]
    if not isinstance(schema, dict):
        return schema
    rest = {name: _inlined(each, definitions, enclosing) for name, each in schema.items()}
    if not isinstance(schema.get("$ref"), str):
        return rest
    name = rest.pop("$ref").rpartition("/")[2]
    if name in enclosing:
        return {"type": "object"} | rest
    return _inlined(definitions[name], definitions, (*enclosing, name)) | rest
