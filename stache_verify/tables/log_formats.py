"""The forms that a log of states takes, each read as chunks of raw cells with a column for each factor."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import Array
from stache_verify.tables.delimited import Sheet

_ROWS = 1 << 14
_NESTED = ("state", "observation", "obs")  # a key under which a record may hold the whole state
_FORMS = "CSV, TSV, JSON Lines or .npy"
_JSON = re.compile(r"(?:\s*+(?:#|//).*+\n)*+\s*+(?:\{\s*[\"'}]|\[\s*[-\d\[{\"\]])")

Names = tuple[str, ...]


@dataclass(frozen=True)
class Chunk:
    place: str  # such as "The log a.csv, line"
    lines: Sequence[int]
    columns: Sequence[Any]
    actions: Any | None
    sheet: Sheet | None = None  # it knows how its file writes numbers

    def fault(self, row: int, what: str) -> InputError:
        return InputError(f"{self.place} {self.lines[row]}: {what}")


def chunks_of(source: Any, names: Names) -> tuple[str, Iterator[Chunk]]:
    """What messages call the log, and its rows."""
    if not isinstance(source, str | os.PathLike):
        return "The log", _from_memory(source, names, "The log")
    label, data = f"The log {os.fspath(source)}", files.read_bytes(source, "log", limits.LOG_BYTES)
    if data.startswith(b"\x93NUMPY"):
        return label, _from_array(_read_npy(data, label), names, label)
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b", b"PAR1", b"\xd0\xcf\x11\xe0", b"\x80")):
        raise InputError(f"{label} is a workbook, an archive or another binary file. Save it as {_FORMS}.")
    text = files.decode(data)
    if _JSON.match(text):
        return label, _from_json(text, names, label)
    return label, _from_sheet(Sheet(text, label, (*names, "action")), names)


def _read_npy(data: bytes, label: str) -> Array:
    try:
        return np.asarray(np.load(io.BytesIO(data), allow_pickle=False))
    except Exception:  # a damaged header raises almost anything, a MemoryError included
        raise InputError(f"{label} is damaged, or holds Python objects. Save an array of numbers.") from None


def _loose(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip(" \t'\"\ufeff\u200b\u00a0").casefold())


@lru_cache(maxsize=64)
def _matches(header: tuple[Any, ...], names: Names) -> list[list[int]]:
    """For each name, and last for the action, the columns that bear it: exactly if any does, else loosely."""
    exact: dict[Any, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for i, cell in enumerate(header):
        exact.setdefault(cell, []).append(i)
        if cell not in names:
            loose.setdefault(_loose(cell), []).append(i)
    return [exact.get(name) or loose.get(_loose(name), []) for name in (*names, "action")]


def _by_name(header: tuple[Any, ...], names: Names, where: str) -> tuple[list[int], int | None]:
    """The column of each factor, and that of the action."""
    *columns, action = found = _matches(header, names)
    if twice := [name for name, places in zip((*names, "action"), found, strict=True) if len(places) > 1]:
        raise InputError(f"{where} has two columns named {twice[0]}. Remove or rename one.")
    if missing := [name for name, places in zip(names, columns, strict=True) if not places]:
        raise InputError(
            f"{where} has no column for {_listed(missing)}; it has {_listed(header)}. Name a column after each factor."
        )
    return [places[0] for places in columns], action[0] if action else None


def _by_order(columns: Sequence[int], names: Names, where: str) -> tuple[list[int], int | None]:
    if len(columns) not in (len(names), len(names) + 1):
        raise InputError(
            f"{where} has {len(columns)} columns without names, but the domain has {len(names)} factors. "
            f"Name the columns, or give just {_listed(names)} in that order, and then the action if you have it."
        )
    return list(columns[: len(names)]), columns[-1] if len(columns) > len(names) else None


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(str(name)[:40] for name in names[:12]) + ", ..." * (len(names) > 12) or "none"


def _layout(header: tuple[Any, ...], names: Names, where: str) -> tuple[list[int], int | None]:
    """By name, unless the header only counts 0, 1, 2 ..., as pandas' default does."""
    named = [i for i, cell in enumerate(header) if cell != ""]
    if [str(header[i]) for i in named] == list(map(str, range(len(named)))) and not any(_matches(header, names)):
        return _by_order(named, names, where)
    return _by_name(header, names, where)


def _from_sheet(sheet: Sheet, names: Names) -> Iterator[Chunk]:
    blocks, header = sheet.blocks(), sheet.header
    if header is not None and (not sheet.header_in_comment or any(_matches(header, names))):
        columns, action = _layout(header, names, sheet.label)
    else:
        columns, action = _by_order(range(sheet.width), names, sheet.label)
        first = next(blocks, None)
        if first and action is not None and _counts_rows(first.columns[0]):
            raise InputError(
                f"{sheet.label} has no header, and its first column may be {names[0]} or a row number. "
                "Add a line with the columns' names."
            )
        blocks = chain([first] if first else [], blocks)
    for lines, cells in blocks:
        actions = None if action is None else cells[action]
        yield Chunk(f"{sheet.label}, line", lines, [cells[i] for i in columns], actions, sheet)


def _counts_rows(cells: Sequence[str]) -> bool:
    return len(cells) > 2 and any(list(cells) == [str(i + first) for i in range(len(cells))] for first in (0, 1))


def _from_json(text: str, names: Names, label: str) -> Iterator[Chunk]:
    """A value on each line, or the whole file as one list."""
    values = _json_values(text, label)
    head = list(islice(values, 2))
    if len(head) == 1 and _holds_rows(whole := head[0][1]):
        return _from_memory(whole, names, label)
    return _from_records(chain(head, values), names, f"{label}, line")


def _holds_rows(value: Any) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [None]
    if isinstance(value, dict):
        return all(isinstance(part, list) for part in parts) and not any(_loose(key) in _NESTED for key in value)
    return all(isinstance(part, list | dict) for part in parts)


def _json_values(text: str, label: str) -> Iterator[tuple[int, Any]]:
    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"(?:[\s,\ufeff]++|(?:#|//).*+)*+").match
    line, counted, end = 1, 0, 0
    while (skipped := gap(text, end)) and (start := skipped.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decode(text, start)
        except (ValueError, RecursionError) as error:
            # A record that is cut short fails only on the next line, which is not the one to correct.
            spread = isinstance(error, json.JSONDecodeError) and text[start : text.find("\n", start)].strip() in "[{"
            raise InputError(
                f"{label}, line {getattr(error, 'lineno', line) if spread else line}: this is not valid JSON "
                f"({getattr(error, 'msg', 'too long or too deep')}). Correct that line, or remove it."
            ) from None
        yield line, value


def _from_memory(source: Any, names: Names, label: str) -> Iterator[Chunk]:
    if isinstance(source, np.ndarray):
        return _from_array(source, names, label)
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        header = tuple(source if isinstance(source, Mapping) else source.columns)
        return _from_columns(header, [source[key] for key in header], names, label)
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"{label} is {source!r:.80}. Give a file ({_FORMS}), an array or a list of dicts.")
    return _from_records(enumerate(source, 1), names, f"{label}, row")


def _from_array(array: Array, names: Names, label: str) -> Iterator[Chunk]:
    if array.dtype.names:
        return _from_columns(array.dtype.names, [array[name].ravel() for name in array.dtype.names], names, label)
    if array.ndim == 1 and array.dtype == object:
        return _from_records(enumerate(array, 1), names, f"{label}, row")
    if array.ndim == 1 and len(names) == 1:
        array = array[:, None]
    if array.ndim < 2:
        raise InputError(f"{label} has the shape {array.shape}. Give a row for each state, and a column per factor.")
    table = array.reshape(int(np.prod(array.shape[:-1])), array.shape[-1])  # (steps, environments, factors) too
    _by_order(range(table.shape[1]), names, label)
    return _from_columns((*names, "action")[: table.shape[1]], list(table.T), names, label)


def _from_columns(header: tuple[Any, ...], cells: Sequence[Any], names: Names, label: str) -> Iterator[Chunk]:
    columns, action = _layout(header, names, label)
    used = [cells[i] for i in (columns if action is None else [*columns, action])]
    used = [np.asarray(column) if hasattr(column, "__array__") else column for column in used]
    listed = (isinstance(c, list | tuple | range) or (isinstance(c, np.ndarray) and c.ndim) for c in used)
    if not all(listed) or len({len(column) for column in used}) > 1:
        raise InputError(f"{label} has columns that are not lists of one length. Give each a value for every row.")
    for start in range(0, len(used[0]), _ROWS):
        parts = [column[start : start + _ROWS] for column in used]
        lines = range(start + 1, start + 1 + len(parts[0]))
        yield Chunk(f"{label}, row", lines, parts[: len(names)], None if action is None else parts[-1])


def _from_records(records: Iterator[tuple[int, Any]], names: Names, place: str) -> Iterator[Chunk]:
    """Each record is a dict by name, a dict that holds the state under one key, or a list in the factors' order."""
    while block := list(islice(records, _ROWS)):
        lines, rows = [line for line, _ in block], list[Sequence[Any]]()
        for _, run in groupby(block, lambda item: tuple(item[1]) if type(item[1]) is dict else None):
            rows += _rows_alike(list(run), names, place)
        *columns, actions = zip(*rows, strict=True)
        yield Chunk(place, lines, columns, None if all(cell is None for cell in actions) else actions)


def _rows_alike(run: list[tuple[int, Any]], names: Names, place: str) -> list[Sequence[Any]]:
    """Flat dicts with the same keys, the usual case, share one look-up of their columns."""
    line, first = run[0]
    if type(first) is not dict or not all(_matches(keys := tuple(first), names)[:-1]):
        return [_row(record, names, f"{place} {line}") for line, record in run]
    columns, action = _by_name(keys, names, f"{place} {line}")
    wanted = [*(keys[i] for i in columns), object() if action is None else keys[action]]
    return [list(map(record.get, wanted)) for _, record in run]


def _row(record: Any, names: Names, where: str) -> Sequence[Any]:
    """The factors' cells, and last the action's or None."""
    if not isinstance(record, Mapping):
        cells = list(record) if isinstance(record, list | tuple) or np.ndim(record) else [record]
        columns, action = _by_order(range(len(cells)), names, where)
    else:
        keys, cells = tuple(record), list(record.values())
        *found, actions = _matches(keys, names)
        nested = [] if all(found) else [cell for key, cell in record.items() if str(key).casefold() in _NESTED]
        if nested:
            *state, inner = _row(nested[0], names, where)
            if inner is not None and not isinstance(nested[0], Mapping):
                raise InputError(f"{where} has a state of {len(names) + 1} values. Give just {_listed(names)}.")
            return [*state, cells[actions[0]] if actions else inner]
        columns, action = _by_name(keys, names, where)
    return [*(cells[i] for i in columns), None if action is None else cells[action]]
