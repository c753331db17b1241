"""Extension points. A run raises `Rejected` if a mod rejects the input, and `HostError` if one fails."""

from dataclasses import asdict, dataclass
from typing import Any, Generic, TypeVar, cast

from .api import Api, path
from .types import User

Input = TypeVar("Input")
Output = TypeVar("Output")


@dataclass(frozen=True)
class _Point:
    _api: Api
    name: str

    def _run(self, input: object, user: User | None) -> Any:
        body = {"input": input, "user": user and asdict(user)}
        return self._api.request("POST", path("points", self.name, "run"), body)


class Chain(_Point, Generic[Input]):
    def run(self, input: Input, user: User | None = None) -> Input:
        """The value after every mod has had it."""
        return cast(Input, self._run(input, user)["output"])


class First(_Point, Generic[Input, Output]):
    def run(self, input: Input, user: User | None = None) -> Output | None:
        """The output of the first mod that gives one."""
        return cast(Output | None, self._run(input, user)["output"])


class All(_Point, Generic[Input, Output]):
    def run(self, input: Input, user: User | None = None) -> dict[str, Output]:
        """The outputs by mod, in the mods' order."""
        return {each["mod"]: each["output"] for each in self._run(input, user)["outputs"]}
