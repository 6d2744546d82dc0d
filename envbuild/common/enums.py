"""The base of the enums whose values users see: in JSON, in stored files and in the Python API."""

from enum import Enum


class TextEnum(str, Enum):
    """A member is equal to its text, and is printed and stored as its text."""

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return repr(self.value)
