"""Python 3.11's `StrEnum`, for Humble's Python 3.10."""

from enum import Enum


class TextEnum(str, Enum):
    """Each member compares equal to its value, and prints as that."""

    def __str__(self) -> str:
        return str(self.value)
