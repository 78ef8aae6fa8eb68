"""Text with `{Column Name}` fields. It only substitutes: a field is never evaluated, and a cell never rescanned."""

import re
import unicodedata
from collections.abc import Sequence

from covey.errors import invalid

# Braces around anything with a quote in it are JSON in the prompt, and no field.
_FIELD = re.compile(r"\{\{|\}\}|\{([^{}\"\n]*[^{}\"\s][^{}\"\n]*)\}")


def column_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def fields_of(template: str) -> list[str]:
    return list(dict.fromkeys(match[1] for match in _FIELD.finditer(template) if match[1]))


def find_column(name: str, columns: Sequence[str]) -> int:
    """The position of the column that a name stands for. An exact spelling settles a tie."""
    alike = [index for index, column in enumerate(columns) if column_key(column) == column_key(name)]
    found = [index for index in alike if columns[index] == name] or alike
    if len(found) > 1:
        raise invalid(f"{len(found)} columns are named {name[:100]!r}. Rename all but one.", "ambiguous_column")
    if not found:
        known = ", ".join(repr(column[:60]) for column in columns[:50])
        raise invalid(f"There is no column {name[:100]!r}. The columns are: {known}.", "unknown_column")
    return found[0]


class Template:
    def __init__(self, text: str, columns: Sequence[str]) -> None:
        self._text = text
        self._brace_length = 1 if "{{" in text else 2  # Nested JSON ends in "}}" too, but has no "{{".
        self.positions = {field: find_column(field, columns) for field in fields_of(text)}

    @property
    def lead(self) -> str:
        """The text before the first field, which every row begins with."""
        first = next((match.start() for match in _FIELD.finditer(self._text) if match[1]), len(self._text))
        return Template(self._text[:first], ()).fill(())

    def fill(self, cells: Sequence[str]) -> str:
        return _FIELD.sub(lambda m: cells[self.positions[m[1]]] if m[1] else m[0][: self._brace_length], self._text)
