"""Checks a request's body, on standard input, against the types of the provider's official SDK. Argument: the adapter."""

import json
import sys
import types
from collections.abc import Iterable
from importlib import import_module
from typing import Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

PARAMETERS = {
    "anthropic": ("anthropic.types.message_create_params", "MessageCreateParamsNonStreaming"),
    "openai-chat": ("openai.types.chat.completion_create_params", "CompletionCreateParamsNonStreaming"),
    "openai-responses": ("openai.types.responses.response_create_params", "ResponseCreateParamsNonStreaming"),
}


def misfit(value: Any, kind: Any, path: str) -> str | None:
    """Where the value does not fit the type. Unlike a validator at run time, it refuses unknown keys."""
    origin, arguments = get_origin(kind), get_args(kind)
    found: Iterable[str | None]
    if origin in (Union, types.UnionType):
        found = [misfit(value, choice, path) for choice in arguments]
        return max(map(str, found), key=len) if all(found) else None
    if is_typeddict(kind) and isinstance(value, dict):
        fields, marked = get_type_hints(kind), get_type_hints(kind, include_extras=True)
        required = {name for name, field in marked.items() if get_origin(field) is Required}
        if wrong := (value.keys() - fields.keys()) | (required - value.keys()):
            return f"{path} {sorted(wrong)}"
        found = (misfit(value[name], fields[name], f"{path}.{name}") for name in value)
    elif isinstance(value, list) and len(arguments) == 1 and origin is not Literal:
        found = (misfit(item, arguments[0], f"{path}[]") for item in value)
    else:
        return None if fits_plainly(value, kind) else path
    return next(filter(None, found), None)


def fits_plainly(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    plain = dict if get_origin(kind) is dict else kind
    return plain in (object, Any, type(value)) or (plain is float and isinstance(value, int))


if __name__ == "__main__":
    module, name = PARAMETERS[sys.argv[1]]
    sys.exit(misfit(json.load(sys.stdin), getattr(import_module(module), name), "body"))
