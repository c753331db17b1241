import enum
import unittest
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Annotated, Literal, TypedDict

from modhost_sdk import DefinitionError
from modhost_sdk._json import plain
from modhost_sdk._shapes import Unfit, shape_of


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Owner(TypedDict, total=False):
    id: int


@dataclass
class Task:
    title: Annotated[str, "What is to be done."]
    colour: Colour = Colour.RED
    owner: Owner | None = None
    steps: list["Task"] = field(default_factory=list)

    def __post_init__(self):
        if not self.title:
            raise ValueError("a title cannot be empty")


class Shapes(unittest.TestCase):
    def test_a_schema_follows_the_annotations(self):
        owner = {"type": "object", "properties": {"id": {"type": "integer"}}}
        properties = {
            "title": {"type": "string", "description": "What is to be done."},
            "colour": {"type": "string", "enum": ["red", "blue"], "default": "red"},
            "owner": {"anyOf": [owner, {"type": "null"}], "default": None},
            "steps": {"type": "array", "items": {"type": "object"}},
        }
        self.assertEqual(shape_of(Task).schema, {"type": "object", "properties": properties, "required": ["title"]})
        self.assertEqual(shape_of(Task, output=True).schema["required"], list(properties))

    def test_a_value_comes_back_from_json_as_it_was(self):
        task = Task("a", Colour.BLUE, {"id": 1}, [Task("b", steps=[Task("c")])])
        self.assertEqual(shape_of(Task).parse(plain(task) | {"unknown": 1}), task)

    def test_times_and_whole_numbers_are_read(self):
        time = datetime(2030, 1, 31, 9, 0, 0, 123456, timezone.utc)
        self.assertEqual(shape_of(datetime).parse("2030-01-31T09:00:00.123456789Z"), time)
        self.assertEqual(shape_of(datetime).parse(plain(time)), time)
        self.assertIs(type(shape_of(int).parse(2.0)), int)

    def test_a_misfit_says_where_and_why(self):
        for annotation, value, message in [
            (Task, {}, "`title`: it is required"),
            (Task, {"title": ""}, "a title cannot be empty"),
            (Task, {"title": "a", "steps": [{"title": 5}]}, "`steps.0.title`: expected a string, not 5"),
            (Task, {"title": "a", "owner": {"id": True}}, "`owner.id`: expected an integer, not true"),
            (Colour, "green", 'expected one of "red", "blue", not "green"'),
            (Literal[1], True, "expected one of 1, not true"),
            (float, float("inf"), "expected a number, not this value"),
            (dict[str, int], {"a": 1.5}, "`a`: expected an integer, not 1.5"),
            (int | str, [], "expected an integer, not this value; or expected a string, not this value"),
        ]:
            with self.subTest(message), self.assertRaises(Unfit) as caught:
                shape_of(annotation).parse(value)
            self.assertEqual(str(caught.exception), message)

    def test_a_type_that_is_no_json_is_refused(self):
        for annotation in (complex, dict[int, str], list[bytes]):
            with self.assertRaisesRegex(DefinitionError, "cannot be JSON"):
                shape_of(annotation)
