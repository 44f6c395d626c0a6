"""Reading a log of states in any format (CSV, JSON, arrays, binary tables) as blocks of rows, held in raw columns."""

import json
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError
from stache_verify.tables.binary import TABLE_STARTS, BinaryLog, TablePart
from stache_verify.tables.column import Column
from stache_verify.tables.data_frames import unframed
from stache_verify.tables.delimited import DelimitedTable
from stache_verify.tables.folders import folder_parts, minari_hdf5
from stache_verify.tables.hdf5 import HDF5_START, hdf5_parts
from stache_verify.tables.log_layout import (
    HEADINGS,
    OBSERVATION,
    STATE,
    Block,
    Layout,
    Wanted,
    layout_of,
    listed,
    loose,
)
from stache_verify.tables.npy import NPY_START, read_npy
from stache_verify.tables.sb3_buffers import PICKLE_START, buffer_part, is_buffer, saved_buffer
from stache_verify.tables.summary_rows import require_no_total, summary_rows

log = logging.getLogger("stache_verify")

_ROWS = 1 << 14
_FORMS = "CSV, JSON Lines, Parquet, HDF5, .npy or .npz"
_VALUE = r"(?:\{\s*[\"'}]|\[\s*[-\d\[{\"\]])"
_JSON = re.compile(r"(?:\s*+(?:#|//|```).*+\n)*+\s*+" + _VALUE)
_FENCED_JSON = re.compile(r"^```\w*\s*\n\s*+" + _VALUE, re.MULTILINE)
_ARRAY_OF_RECORDS = re.compile(r"\s*+\[\s*+(\{.*\})\s*+\]\s*+", re.DOTALL)

Blocks = Iterator[Block]
Record = tuple[int, Any]  # a record's line or row number, and the record


def blocks_of(source: Any, wanted: Wanted) -> tuple[str, Blocks]:
    """A label for the log in messages, and the log's rows in blocks."""
    if not isinstance(source, str | os.PathLike):
        return "The log", _from_memory(source, wanted, "The log")
    label = f"The log {os.fspath(source)}"
    binary = BinaryLog(label)
    source = minari_hdf5(Path(source)) or source
    if os.path.isdir(source):
        return label, _from_parts(folder_parts(binary, Path(source)), wanted, label)
    data = files.read_unzipped(source, "log", limits.LOG_BYTES)
    if data.startswith(NPY_START):
        return label, _from_array(read_npy(data, label), wanted, label)
    if (parts := _binary_parts(binary, data, wanted)) is not None:
        return label, _from_parts(parts, wanted, label)
    text = files.decode(data, label)
    if _JSON.match(text):
        return label, _from_json(text, wanted, label)
    if _FENCED_JSON.search(text, 0, 1 << 16):
        raise InputError(f"{label} is Markdown, with JSON in a code fence. Keep only what is inside the fence.")
    return label, _from_sheet(DelimitedTable(text, label, (*wanted.factors, *wanted.outputs, *HEADINGS)), wanted)


def _binary_parts(binary: BinaryLog, data: bytes, wanted: Wanted) -> Iterable[TablePart] | None:
    """The tables in a binary log, or None if the data is text."""
    if data.startswith(b"PK\x03\x04"):
        return [binary.npz(data)]
    if data.startswith(TABLE_STARTS):
        return [binary.table(data)]
    if data.startswith(HDF5_START):
        return hdf5_parts(binary, data, wanted)
    if data.startswith(PICKLE_START) and (buffer := saved_buffer(data)) is not None:
        return [buffer_part(binary, buffer)]
    if data.startswith((files.GZIP_START, b"\xd0\xcf\x11\xe0", PICKLE_START)):
        raise InputError(
            f"{binary.label} is a workbook, a pickle that is not a whole SB3 buffer, or another binary file. "
            f"Save it as {_FORMS}."
        )
    return None


def _from_sheet(sheet: DelimitedTable, wanted: Wanted) -> Blocks:
    named = sheet.header is not None
    try:
        layout = layout_of(tuple(sheet.header or range(sheet.width)), wanted, sheet.label)
    except InputError as error:
        if sheet.header_line is None:
            raise
        raise InputError(f"{error} Line {sheet.header_line} is taken as the header; if it is not, remove it.") from None
    totals: list[int] = []
    for number, columns in enumerate(sheet.blocks()):
        if number == 0 and not named and layout.actions and _counts_rows(columns[0].cells):
            raise InputError(
                f"{sheet.label} has no header, and its first column may be {wanted.factors[0]} or a row number. "
                "Add a line with the columns' names."
            )
        if rows := summary_rows(columns, layout):
            totals += [columns[0].lines[row] for row in sorted(rows)]
            columns = [column.without(rows) for column in columns]
        if columns[0].lines:
            yield layout.block(columns, wanted)
    for lines, what in ((totals, "totals, and not states"), (sorted(sheet.commented_out), "comments")):
        if lines:
            log.warning(f"{sheet.label}: these lines are taken as {what}: {listed(lines)}.")


def _counts_rows(cells: Sequence[str]) -> bool:
    return len(cells) > 2 and any(list(cells) == [str(i + first) for i in range(len(cells))] for first in (0, 1))


def _from_json(text: str, wanted: Wanted, label: str) -> Blocks:
    """Read JSON Lines, or a file that is one JSON value."""
    if array := _ARRAY_OF_RECORDS.fullmatch(text):  # read a record at a time, so that a time limit can end it
        records = (record for _, record in _json_values(text, label, *array.span(1)))
        return _from_records(enumerate(records, 1), wanted, label, "row")
    values = _json_values(text, label, 0, len(text))
    head = list(islice(values, 2))
    if len(head) == 1 and (_holds_rows(whole := head[0][1]) or unframed(whole, wanted, label) is not None):
        return _from_memory(whole, wanted, label)
    return _from_records(chain(head, values), wanted, label, "line")


def _holds_rows(value: Any) -> bool:
    """Whether a file's only JSON value is a whole log, and not one row of it."""
    if isinstance(value, dict):
        columns = (isinstance(part, list) and loose(key) not in OBSERVATION + STATE for key, part in value.items())
        return _is_episode(value) or all(columns)
    return isinstance(value, list) and all(isinstance(part, list | dict) for part in value)


def _is_episode(record: Any) -> bool:
    """Whether the record is a whole episode: a list of observations, and a list of as many actions or one fewer."""
    if not isinstance(record, Mapping):
        return False
    # The keys of a Dict observation all have as many rows, so the first stands for them.
    firsts: dict[Any, Any] = {
        key: next(iter(part.values()), None) if isinstance(part, dict) else part for key, part in record.items()
    }
    lists = {loose(key): part for key, part in firsts.items() if _is_list(part) and len(part)}
    seen = next((lists[name] for name in OBSERVATION + STATE if name in lists), None)
    if seen is None:
        return False
    if "actions" in lists:
        return len(seen) - len(lists["actions"]) in (0, 1)
    plural = "observations" in lists or "states" in lists
    return _is_list(seen[0]) and (plural or len(lists.get("action", ())) == len(seen))


def _json_values(text: str, label: str, first: int, last: int) -> Iterator[Record]:
    """The values between two positions in the text. Commas, comments and code fences between them are skipped."""
    decode, gap = json.JSONDecoder().raw_decode, re.compile(r"(?:[\s,\ufeff]++|(?:#|//|```).*+)*+").match
    line, counted, end = 1, 0, first
    while (skipped := gap(text, end)) and (start := skipped.end()) < last:
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decode(text, start)
        except (ValueError, RecursionError) as error:
            # A record that is cut short fails only on the next line, so report the line on which it starts.
            spread = isinstance(error, json.JSONDecodeError) and text[start : text.find("\n", start)].strip() in "[{"
            raise InputError(
                f"{label}, line {getattr(error, 'lineno', line) if spread else line}: this is not valid JSON "
                f"({getattr(error, 'msg', 'too long or too deep')}). Correct that line, or remove it."
            ) from None
        yield line, value


def _from_memory(source: Any, wanted: Wanted, label: str) -> Blocks:
    if is_buffer(fields := getattr(source, "__dict__", None)):
        return _from_parts([buffer_part(BinaryLog(label), fields)], wanted, label)
    if (frame := unframed(source, wanted, label)) is not None:
        source = frame
    if isinstance(source, np.ndarray):
        return _from_array(source, wanted, label)
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        require_no_total(getattr(source, "index", ()), label)
        return _from_parts([_as_part(source)], wanted, label)
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"{label} is {source!r:.80}. Give a file ({_FORMS}), an array or a list of dicts.")
    return _from_records(enumerate(source, 1), wanted, label, "row")


def _as_part(table: Any, episode: int | None = None) -> TablePart:
    if isinstance(table, Mapping):
        table = _flat(table)
    header = tuple(table if isinstance(table, Mapping) else getattr(table, "column_names", table.columns))
    return TablePart(header, lambda place: table[header[place]], episode)


def _from_array(array: Array, wanted: Wanted, label: str) -> Blocks:
    if array.dtype.names:
        return _from_memory({name: array.ravel()[name] for name in array.dtype.names}, wanted, label)
    if array.ndim == 1 and array.dtype == object:
        return _from_records(enumerate(array, 1), wanted, label, "row")
    if array.ndim == 1 and len(wanted.factors) == 1:
        array = array[:, None]
    if array.ndim < 2:
        raise InputError(f"{label} has the shape {array.shape}. Give a row for each state, and a column per factor.")
    table = array.reshape(int(np.prod(array.shape[:-1])), array.shape[-1])  # flatten (steps, environments) into rows
    return _from_memory(dict(enumerate(table.T)), wanted, label)


def _from_parts(parts: Iterable[TablePart], wanted: Wanted, label: str) -> Blocks:
    """Blocks from tables. Row numbers run on from one table to the next."""
    before = 0
    for part in parts:
        if part.header == ("arr_0",):  # what `numpy.savez` calls an array without a name
            yield from _from_array(np.asarray(part.cells(0)), wanted, label)
            continue
        layout = layout_of(part.header, wanted, f"{label}, in {part.name}," if part.name else label)
        cells = {i: _plain(part.cells(i)) for i in chain(*layout.roles)}
        layout, cells = _aligned(layout, cells, wanted, layout.packed or part.episode is not None, label)
        lines = range(before + 1, before + len(cells[layout.state[0]]) + 1)
        before += len(lines)
        if layout.packed and lines and isinstance(cells[layout.state[0]][0], Mapping):
            names = [part.header[i] for i in cells]
            records = (dict(zip(names, row, strict=True)) for row in zip(*cells.values(), strict=True))
            yield from _from_records(zip(lines, records, strict=True), wanted, label, "row")
            continue
        for start in range(0, len(lines), _ROWS):
            rows = slice(start, start + _ROWS)
            columns = {i: Column(str(part.header[i]), c[rows], lines[rows], f"{label}, row") for i, c in cells.items()}
            block = replace(layout.block(columns, wanted), doubt=part.doubt)
            if part.episode is not None:
                block = replace(block, episode=replace(block.state[0], cells=np.full(len(lines[rows]), part.episode)))
            yield block


def _plain(cells: Any) -> Any:
    return np.asarray(cells) if hasattr(cells, "__array__") else cells


def _is_list(cells: Any) -> bool:
    return isinstance(cells, list | tuple | range) or (isinstance(cells, np.ndarray) and cells.ndim > 0)


def _aligned(
    layout: Layout, cells: dict[int, Any], wanted: Wanted, episodic: bool, label: str
) -> tuple[Layout, dict[int, Any]]:
    """Give all columns one length. If an episode has one action fewer than observations, None is added as the last."""
    if layout.packed and (leading := _steps_and_environments(cells[layout.state[0]], layout, wanted)):
        # The rows of several environments are interleaved. Step and end columns cannot tell their episodes apart, so
        # drop those columns unless another one names the episodes.
        marks = chain(*layout.roles[2:]) if layout.episode else ()
        kept = {i: np.asarray(cells[i]) for i in (*layout.state, *layout.actions, *marks)}
        cells = {i: c.reshape(-1, *c.shape[2:]) if c.shape[1:2] == leading[1:] else c for i, c in kept.items()}
    lengths = {i: len(column) for i, column in cells.items() if _is_list(column)}
    count = lengths.get(layout.state[0], -1)
    short = {i for i in (*layout.actions, *layout.ends) if lengths.get(i) == count - 1 and episodic}
    fitting = {i: [*cells[i], None] if i in short else cells[i] for i in lengths if i in short or lengths[i] == count}
    if not fitting.keys() >= {*layout.state, *layout.actions}:
        raise InputError(f"{label} has columns that are not lists of one length. Give each a value for every row.")
    episode, step, ends = (tuple(i for i in places if i in fitting) for places in layout.roles[2:])
    return replace(layout, episode=episode, step=step, ends=ends), fitting


def _steps_and_environments(arrays: Any, layout: Layout, wanted: Wanted) -> tuple[int, ...]:
    """(steps, environments), if the observations come from a vectorised environment; else empty."""
    if not isinstance(arrays, np.ndarray) or arrays.ndim < 3 or arrays.shape[1] < 2 or not arrays.size:
        return ()
    entries = wanted.entries if layout.vector == "observation" else None
    return arrays.shape[:2] if math.prod(arrays.shape[2:]) == (entries or len(wanted.factors)) else ()


def _from_records(records: Iterator[Record], wanted: Wanted, label: str, unit: str) -> Blocks:
    """Blocks from records, each of which is a dict, a list of the factors' values, or a whole episode."""
    head = list(islice(records, 1))
    records = chain(head, records)
    if head and _is_episode(head[0][1]):
        episodes = (_as_part(r if isinstance(r, Mapping) else {}, number) for number, (_, r) in enumerate(records))
        yield from _from_parts(episodes, wanted, label)
        return
    place = f"{label}, {unit}"
    while batch := list(islice(records, _ROWS)):
        rows = (_row(line, record, wanted, place) for line, record in batch)
        for _, alike in groupby(rows, lambda row: (row[0].vector, row[0].packed, len(row[0].state))):
            yield _joined(list(alike), wanted, place)


def _row(line: int, record: Any, wanted: Wanted, place: str) -> tuple[Layout, int, Sequence[Any], Sequence[Any]]:
    """One record's layout, line, keys and cells."""
    if isinstance(record, dict | Mapping):
        record = _flat(record) if dict in map(type, record.values()) else record
        keys, cells = tuple(record), list(record.values())
    else:
        cells = list(record) if isinstance(record, list | tuple) or np.ndim(record) else [record]
        keys = tuple(range(len(cells)))
    try:
        return layout_of(keys, wanted, ""), line, keys, cells
    except InputError as error:
        raise InputError(f"{place} {line}{error}") from None


def _flat(record: Mapping[Any, Any]) -> dict[Any, Any]:
    """Flatten a dict under `state`, `obs` or `action` into keys such as `state.x`."""
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict) and str(key).casefold() in HEADINGS:
            flat.update({f"{key}.{inner}": part for inner, part in value.items()})
        else:
            flat[key] = value
    return flat


def _joined(rows: list[Any], wanted: Wanted, place: str) -> Block:
    """Join records into a block. Their keys may differ in order, and any but the state's may be missing."""
    layouts, lines, keys, cells = zip(*rows, strict=True)
    distinct = {id(layout): (layout, names) for layout, names in zip(layouts, keys, strict=True)}
    by_role: list[list[Column]] = [[] for _ in layouts[0].roles]
    for role, columns in enumerate(by_role):
        fullest, names = max(distinct.values(), key=lambda pair: len(pair[0].roles[role]))
        for entry, i in enumerate(fullest.roles[role]):
            if len(distinct) == 1:
                column = [row[i] for row in cells]
            else:
                places = (layout.roles[role] for layout in layouts)
                column = [row[own[entry]] if entry < len(own) else None for own, row in zip(places, cells, strict=True)]
            columns.append(Column(str(names[i]), column, lines, place))
    return layouts[0].block_of(by_role, wanted)
