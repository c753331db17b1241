"""Runs a handler of an extension point, and keeps the fields of a chain's value that the mod does not know."""

import json
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from ._arguments import Sources
from ._handler import Handler
from ._json import Object, plain
from ._shapes import Shape, Unfit
from .errors import Refusal


@dataclass
class Point:
    handler: Handler
    input: Shape | None
    is_chain: bool

    async def __call__(self, sources: Sources) -> Object | None:
        # Copies, since the handler may change its input in place.
        given = plain(sources.input)
        try:
            known = plain(self.input.parse(given)) if self.input else None
        except Unfit as unfit:
            # This is the mod's fault, and no rejection.
            raise TypeError(f"the point's input does not fit the handler: {unfit}") from None
        try:
            output = await self.handler(sources)
        except Refusal as refusal:
            return {"reject": refusal.message}
        if output is None:
            return None
        return {"output": merged(given, known, plain(output)) if self.is_chain and self.input else output}


def _text(value: Any) -> str:
    """For comparing, since Python holds `True` and 1 equal."""
    return json.dumps(value, sort_keys=True)


def merged(given: Any, known: Any, output: Any) -> Any:
    """`output`, with all that `given` has and `known` lacks."""
    if _text(known) == _text(output):
        return given
    if all(isinstance(each, dict) for each in (given, known, output)):
        for name, value in given.items():
            if name in known and name in output:
                output[name] = merged(value, known[name], output[name])
            elif name not in known and name not in output:
                output[name] = value
    elif all(isinstance(each, list) for each in (given, known, output)):
        _merge_list(given, known, output)
    return output


def _merge_list(given: list[Any], known: list[Any], output: list[Any]) -> None:
    """Items have no names, so this fails where it cannot tell which one was changed, and that would lose a field."""
    unmatched: defaultdict[str, deque[tuple[Any, Any]]] = defaultdict(deque)
    for pair in zip(given, known):
        unmatched[_text(pair[1])].append(pair)
    changed = []
    for index, item in enumerate(output):
        if same := unmatched.get(_text(item)):
            output[index] = same.popleft()[0]
        else:
            changed.append(index)
    gone = [pair for pairs in unmatched.values() for pair in pairs]
    if len(changed) == len(gone) == 1:
        output[changed[0]] = merged(*gone[0], output[changed[0]])
    elif changed and any(_has_more(*pair) for pair in gone):
        raise TypeError(
            "the items of a list have fields that this mod lacks, and its changes would lose them; "
            "add the application's current fields to its types"
        )


def _has_more(given: Any, known: Any) -> bool:
    if isinstance(given, dict) and isinstance(known, dict):
        return any(_has_more(value, known.get(name)) for name, value in given.items())
    if isinstance(given, list) and isinstance(known, list):
        return any(map(_has_more, given, known))
    return known is None and given is not None
