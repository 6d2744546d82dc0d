"""The JSON files that envbuild generates. Each carries a `format` number, so that later releases can open it."""

import dataclasses
import json
from dataclasses import asdict
from functools import cache
from typing import Any, TypeVar

from envbuild.common.errors import InputError

T = TypeVar("T")


# The metadata of a field that a format gained later. It is left out while empty, so older files keep their bytes.
OPTIONAL = {"optional": True}
# The metadata of the field that names the fields which a migration supplied. Neither it nor they are written, so a
# document is written as it was read, and keeps its hash.
SUPPLIED = {"names_supplied": True}


def as_fields(document: Any) -> dict[str, Any]:
    """A document as plain values, without the optional fields that are empty and those that a migration supplied."""
    values = asdict(document)
    unwritten: set[str] = set()
    for field in dataclasses.fields(document):
        value = getattr(document, field.name)
        is_empty = value is None if field.default is None else not value  # where None means unknown, False is a value
        if field.metadata.get("names_supplied"):
            unwritten.update((field.name, *value))
        elif field.metadata.get("optional") and is_empty:
            unwritten.add(field.name)
        elif dataclasses.is_dataclass(value):
            values[field.name] = as_fields(value)
        elif isinstance(value, tuple) and value and dataclasses.is_dataclass(value[0]):
            values[field.name] = tuple(as_fields(item) for item in value)
    return {name: value for name, value in values.items() if name not in unwritten}


def dump(document: Any) -> str:
    """A dataclass as JSON text, with `format` as the first key."""
    values = as_fields(document)
    return json.dumps({"format": values.pop("format"), **values}, indent=1, ensure_ascii=False) + "\n"


def load(kind: type[T], text: str | bytes, origin: str, fix: str) -> T:
    """Read JSON text as a dataclass, whose `format` field defaults to the newest format of its kind.

    `origin` says where the text is from, and `fix` what to do if it is damaged.
    """
    newest = vars(kind)["format"]
    try:
        fields = json.loads(text)
        if fields["format"] > newest:
            raise InputError(f"{origin} has format {fields['format']}, from a newer envbuild", "upgrade envbuild")
        document: T = _adapter(kind).validate_python(fields)  # type: ignore[arg-type]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{origin} is damaged, or is not a file of this kind ({_brief_cause(error)})", fix) from error
    return document


def _brief_cause(error: Exception) -> str:
    """The first problem, on one line, and without the details that pydantic adds in brackets."""
    first_lines = " ".join(str(error).splitlines()[:3])
    without_details = first_lines.partition("[")[0]
    return " ".join(without_details.split())


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter  # slow to import, and `check` seldom reads a document

    return TypeAdapter(kind)
