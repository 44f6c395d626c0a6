"""The forms that a log of states takes. Each gives blocks of raw columns: one for each factor, then the action's."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np

from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import Array
from stache_verify.tables.column import Column
from stache_verify.tables.delimited import Sheet
from stache_verify.tables.npy import NPY_START, read_npy

_ROWS = 1 << 14
_NESTED = ("state", "observation", "obs")  # a key under which a record may hold the whole state
_FORMS = "CSV, TSV, JSON Lines or .npy"
_JSON = re.compile(r"(?:\s*+(?:#|//).*+\n)*+\s*+(?:\{\s*[\"'}]|\[\s*[-\d\[{\"\]])")

Names = tuple[str, ...]
Blocks = Iterator[list[Column]]


def blocks_of(source: Any, names: Names) -> tuple[str, Blocks]:
    """What messages call the log, and its rows."""
    if not isinstance(source, str | os.PathLike):
        return "The log", _from_memory(source, names, "The log")
    label, data = f"The log {os.fspath(source)}", files.read_bytes(source, "log", limits.LOG_BYTES)
    if data.startswith(NPY_START):
        return label, _from_array(read_npy(data, label), names, label)
    if data.startswith((b"PK\x03\x04", b"\x1f\x8b", b"PAR1", b"\xd0\xcf\x11\xe0", b"\x80")):
        raise InputError(f"{label} is a workbook, an archive or another binary file. Save it as {_FORMS}.")
    text = files.decode(data, label)
    if _JSON.match(text):
        return label, _from_json(text, names, label)
    return label, _from_sheet(Sheet(text, label, (*names, "action")), names)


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


@lru_cache(maxsize=64)
def _layout(header: tuple[Any, ...], names: Names, where: str) -> list[int]:
    """The column of each factor, then that of the action if there is one."""
    found, named = _matches(header, names), [i for i, cell in enumerate(header) if cell != ""]
    if not any(found) and [str(header[i]) for i in named] == list(map(str, range(len(named)))):
        if len(named) not in (len(names), len(names) + 1):  # a header that counts 0, 1, 2 ... stands for none
            raise InputError(
                f"{where} has {len(named)} columns without names, but the domain has {len(names)} factors. "
                f"Name the columns, or give just {_listed(names)} in that order, and then the action if you have it."
            )
        return named
    if twice := [name for name, places in zip((*names, "action"), found, strict=True) if len(places) > 1]:
        raise InputError(f"{where} has two columns named {twice[0]}. Remove or rename one.")
    if missing := [name for name, places in zip(names, found, strict=False) if not places]:
        raise InputError(
            f"{where} has no column for {_listed(missing)}; it has {_listed(header)}. Name a column after each factor."
        )
    return [places[0] for places in found if places]


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(str(name)[:40] for name in names[:12]) + (", ..." if len(names) > 12 else "") or "none"


def _from_sheet(sheet: Sheet, names: Names) -> Blocks:
    header = tuple(sheet.header or ())
    named = header and (not sheet.header_in_comment or any(_matches(header, names)))
    chosen = _layout(header if named else tuple(range(sheet.width)), names, sheet.label)
    for number, columns in enumerate(sheet.blocks()):
        if number == 0 and not named and len(chosen) > len(names) and _counts_rows(columns[0].cells):
            raise InputError(
                f"{sheet.label} has no header, and its first column may be {names[0]} or a row number. "
                "Add a line with the columns' names."
            )
        yield [columns[i] for i in chosen]


def _counts_rows(cells: Sequence[str]) -> bool:
    return len(cells) > 2 and any(list(cells) == [str(i + first) for i in range(len(cells))] for first in (0, 1))


def _from_json(text: str, names: Names, label: str) -> Blocks:
    """A value on each line, or the whole file as one list."""
    values = _json_values(text, label)
    head = list(islice(values, 2))
    if len(head) == 1 and _holds_rows(whole := head[0][1]):
        return _from_memory(whole, names, label)
    return _from_records(chain(head, values), names, f"{label}, line")


def _holds_rows(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(part, list) and _loose(key) not in _NESTED for key, part in value.items())
    return isinstance(value, list) and all(isinstance(part, list | dict) for part in value)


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


def _from_memory(source: Any, names: Names, label: str) -> Blocks:
    if isinstance(source, np.ndarray):
        return _from_array(source, names, label)
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        header = tuple(source if isinstance(source, Mapping) else source.columns)
        return _from_columns(header, [source[key] for key in header], names, label)
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"{label} is {source!r:.80}. Give a file ({_FORMS}), an array or a list of dicts.")
    return _from_records(enumerate(source, 1), names, f"{label}, row")


def _from_array(array: Array, names: Names, label: str) -> Blocks:
    if array.dtype.names:
        return _from_columns(array.dtype.names, [array[name].ravel() for name in array.dtype.names], names, label)
    if array.ndim == 1 and array.dtype == object:
        return _from_records(enumerate(array, 1), names, f"{label}, row")
    if array.ndim == 1 and len(names) == 1:
        array = array[:, None]
    if array.ndim < 2:
        raise InputError(f"{label} has the shape {array.shape}. Give a row for each state, and a column per factor.")
    table = array.reshape(int(np.prod(array.shape[:-1])), array.shape[-1])  # (steps, environments, factors) too
    return _from_columns(tuple(range(table.shape[1])), list(table.T), names, label)


def _from_columns(header: tuple[Any, ...], cells: Sequence[Any], names: Names, label: str) -> Blocks:
    used = {
        i: np.asarray(cells[i]) if hasattr(cells[i], "__array__") else cells[i] for i in _layout(header, names, label)
    }
    listed = (isinstance(c, list | tuple | range) or (isinstance(c, np.ndarray) and c.ndim) for c in used.values())
    if not all(listed) or len(lengths := set(map(len, used.values()))) > 1:
        raise InputError(f"{label} has columns that are not lists of one length. Give each a value for every row.")
    lines = range(1, lengths.pop() + 1)
    for start in range(0, len(lines), _ROWS):
        rows = slice(start, start + _ROWS)
        yield [Column(str(header[i]), column[rows], lines[rows], f"{label}, row") for i, column in used.items()]


def _from_records(records: Iterator[tuple[int, Any]], names: Names, place: str) -> Blocks:
    while block := list(islice(records, _ROWS)):
        rows = []
        for line, record in block:
            try:
                rows.append((line, *_row(record, names)))
            except InputError as error:
                raise InputError(f"{place} {line}{error}") from None
        lines, *columns = zip(*rows, strict=True)
        yield [Column(name, cells, lines, place) for name, cells in zip((*names, "action"), columns, strict=True)]


def _row(record: Any, names: Names) -> list[Any]:
    """The factors' cells and the action's or None: from a dict, a dict that holds the state under a key, or a list.

    The caller puts the record's place before a message.
    """
    if isinstance(record, dict | Mapping):
        keys, cells = tuple(record), list(record.values())
        *found, actions = _matches(keys, names)
        if not all(found) and (nested := [record[key] for key in keys if str(key).casefold() in _NESTED]):
            *state, inner = _row(nested[0], names)
            if inner is not None and not isinstance(nested[0], Mapping):
                raise InputError(f" has a state of {len(names) + 1} values. Give just {_listed(names)}.")
            return [*state, cells[actions[0]] if actions else inner]
    else:
        cells = list(record) if isinstance(record, list | tuple) or np.ndim(record) else [record]
        keys = tuple(range(len(cells)))
    row = [cells[i] for i in _layout(keys, names, "")]
    return row if len(row) > len(names) else [*row, None]
