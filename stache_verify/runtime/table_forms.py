"""What a table of a domain file or a property file may hold. Each kind of table is declared once, as a `TableForm`.

Every key is checked, since a misspelt one that was ignored would change what is proved.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from stache_verify.runtime.errors import InputError, choices, prefixed


class Key(NamedTuple):
    read: Callable[[Any, str], Any] = lambda value, key: value  # validates and converts the key's value
    if_missing: str | None = None  # the remedy, for a key that must be there


@dataclass(frozen=True)
class TableForm:
    keys: Mapping[str, Key]
    how_to_write: str  # the remedy for something that is no table at all
    top_keys: Collection[str] = ()  # top-level keys, which TOML puts in this table if written below its heading

    def read(self, table: object, place: str) -> dict[str, Any]:
        """The values of the keys that are given. None counts as not given. Messages call the table `place`."""
        subject = place[0].upper() + place[1:]
        if not isinstance(table, Mapping):
            raise InputError(f"{subject} is not a table. {self.how_to_write}")
        for key in table:
            if key not in self.keys:
                unknown = f"There is an unknown key {str(key)[:80]!r} in {place}. {choices(str(key), self.keys)}"
                raise InputError(misplaced(key, place) if key in self.top_keys else unknown)
        for key, declared in self.keys.items():
            if declared.if_missing is not None and table.get(key) is None:
                raise InputError(f"{subject} has no `{key}`. {declared.if_missing}")
        with prefixed(f"In {place}"):
            return {key: self.keys[key].read(value, key) for key, value in table.items() if value is not None}


def one_of(*words: str) -> Callable[[object, str], str]:
    """A `Key.read` that accepts one of these words, in any letter case."""

    def read(value: object, key: str) -> str:
        if (word := str(value).strip().lower()) not in words:
            raise InputError(f"`{key}` is {str(value)[:80]!r}. {choices(word, words)}")
        return word

    return read


def name_in_quotes(value: object, key: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f'it has no name in quotes. Write one as {key} = "...", with some text between the quotes.')
    return value


def place_of(table: Mapping[str, Any], sort: str, number: int) -> str:
    """What messages call one table of a list, such as a factor: by its name, or else by its number."""
    name = table.get("name")
    return f"the {sort} {name[:200]!r}" if isinstance(name, str) and name.strip() else f"the {sort} number {number}"


def misplaced(key: str, place: str) -> str:
    return f"`{key}` stands below a table's heading, so TOML makes it part of {place}. Move it to the top of the file."
