import json
from dataclasses import dataclass, field

import pytest

from envbuild import InputError
from envbuild.common import documents


@dataclass(frozen=True)
class Note:
    text: str
    tags: tuple[str, ...] = field(default=(), metadata=documents.OPTIONAL)
    format: int = 2


def load(text):
    return documents.load(Note, text, "note.json", "write it again")


def test_a_document_is_read_back():
    assert load(documents.dump(Note("é", ("a",)))) == Note("é", ("a",))


def test_the_format_comes_first_and_an_empty_optional_field_is_left_out():
    assert list(json.loads(documents.dump(Note("")))) == ["format", "text"]


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(InputError, match="upgrade envbuild"):
        load('{"format": 3}')


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": 2}', '{"format": 2, "text": []}'])
def test_damage_is_explained_on_one_line(text):
    with pytest.raises(InputError, match=r"^note\.json is damaged.*\)\n  fix: write it again$"):
        load(text)
