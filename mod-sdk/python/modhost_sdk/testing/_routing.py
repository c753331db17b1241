"""Finds the route or the socket that takes a path, and says who may call it."""

from urllib.parse import unquote

from .._handler import parameter_names
from .._json import Object
from ..call import Caller


def find(registrations: list[Object], method: str, path: str) -> tuple[Object, dict[str, str]] | None:
    """The registration, and its path parameters. A literal segment goes first, then a parameter, then a rest."""
    methods = [method, "GET" if method == "HEAD" else method, "*"]
    candidates = [each for each in registrations if each.get("method", method) in methods]
    for registration in sorted(candidates, key=lambda each: (_rank(each), methods.index(each.get("method", method)))):
        if (params := _match(registration["path"], path)) is not None:
            return registration, params
    return None


def admits(registration: Object, caller: Caller) -> bool:
    return caller.is_operator or registration["access"] in ("public", caller.kind)


def _rank(registration: Object) -> list[int]:
    return [each.startswith(("{", ":")) + each.startswith("{*") for each in registration["path"].split("/")]


def _match(pattern: str, path: str) -> dict[str, str] | None:
    wanted, given = pattern.split("/"), path.split("/")
    if wanted[-1].startswith("{*") and len(given) > len(wanted):
        given[len(wanted) - 1 :] = ["/".join(given[len(wanted) - 1 :])]
    if len(wanted) != len(given):
        return None
    values = []
    for segment, text in zip(wanted, map(unquote, given)):
        if segment.startswith(("{", ":")) and text:
            values.append(text)
        elif segment != text:
            return None
    return dict(zip(parameter_names(pattern), values))
