"""Logs in binary files: gzip, .npz, Parquet, Arrow, HDF5 and Minari's folders. Only the columns in use are read."""

import gzip
import importlib
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import Array
from stache_verify.tables.log_layout import ACTION, Header, loose
from stache_verify.tables.npy import read_npy

GZIP_START = b"\x1f\x8b"
_NUMBER_BYTES = 8  # what a value takes once it is read, however small it is in the file
_MEASURED_ROWS = 1024  # of text, at a time


@dataclass(frozen=True)
class Part:
    """A table, or one episode of a dataset."""

    header: Header
    cells: Callable[[int], Any]  # of the column at this place
    episode: int | None = None


class BinaryLog:
    """Opens the parts of one log, and keeps all that they unpack to within the limit."""

    def __init__(self, label: str) -> None:
        self.label, self._unpacked = label, 0

    def gunzip(self, data: bytes) -> bytes:
        with self._reading("gzip"), gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            if file.seek(limits.LOG_BYTES + 1) > limits.LOG_BYTES:  # a first pass that keeps nothing
                raise self._too_large()
            file.rewind()
            return file.read()

    def parts(self, data: bytes) -> Iterator[Part] | None:
        """None if the data has none of these formats."""
        if data.startswith(b"PK\x03\x04"):
            return self._npz(data)
        if data.startswith((b"PAR1", b"ARROW1")):
            return iter([self._parquet(data) if data.startswith(b"PAR1") else self._arrow(data)])
        return self._hdf5(data) if data.startswith(b"\x89HDF") else None

    def minari(self, folder: Path) -> Iterator[Part]:
        """From the dataset's folder, or the `data` folder in it."""
        folder = folder / "data" if (folder / "data").is_dir() else folder
        if (folder / "main_data.hdf5").is_file():
            yield from self._hdf5(files.read_bytes(folder / "main_data.hdf5", "log", limits.LOG_BYTES))
            return
        paths = [path for path in folder.glob("*/part-*") if path.parent.name.isdecimal()]
        if not paths or not (folder / "metadata.json").is_file():
            raise InputError(f"{self.label} is a folder, and not a Minari dataset. Give a file, or such a dataset.")
        for path in sorted(paths, key=lambda path: (int(path.parent.name), path.name)):
            data = files.read_bytes(path, "log", limits.LOG_BYTES)
            part = self._parquet(data) if path.suffix == ".parquet" else self._arrow(data)
            yield replace(_without_padding(part), episode=int(path.parent.name))

    def _npz(self, data: bytes) -> Iterator[Part]:
        with self._reading("zip"):
            archive = zipfile.ZipFile(io.BytesIO(data))
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise InputError(f"{self.label} is a workbook or another zip archive. Save it as CSV, or unpack it.")

        def cells(place: int) -> Array:
            self._spend(members[place].file_size)
            with self._reading("zip"), archive.open(members[place]) as member:
                array = read_npy(member.read(members[place].file_size), f"{self.label}, in {member.name},")
            self._spend(max(0, array.size * _NUMBER_BYTES - members[place].file_size))
            return array

        yield Part(tuple(member.filename.removesuffix(".npy") for member in members), cells)

    def _parquet(self, data: bytes) -> Part:
        with self._reading("Parquet"):
            file = self._library("pyarrow.parquet").ParquetFile(io.BytesIO(data))
            header = tuple(file.schema_arrow.empty_table().flatten().column_names)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            chunks = [group.column(i) for group in groups for i in range(group.num_columns)]

        def cells(place: int) -> Array:
            name = header[place]
            own = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(f"{name}.")]
            self._spend(spent := sum(max(c.total_uncompressed_size, c.num_values * _NUMBER_BYTES) for c in own))
            with self._reading("Parquet"):
                if any(chunk.physical_type.endswith("BYTE_ARRAY") for chunk in own):  # repeated text is stored once
                    batches = file.iter_batches(_MEASURED_ROWS, columns=[name], use_threads=False)
                    for size in accumulate(sum(map(_written_out_bytes, batch.columns)) for batch in batches):
                        self._spend(max(0, size - spent))
                        spent = max(spent, size)
                return _as_array(file.read([name], use_threads=False).flatten().column(name))

        return Part(header, cells)

    def _arrow(self, data: bytes) -> Part:
        """Its size is not declared, so it is counted a batch at a time, in a first pass that keeps nothing."""
        arrow = self._library("pyarrow")
        with self._reading("Arrow"):
            file = arrow.ipc.open_file(data)
            for batch in map(file.get_batch, range(file.num_record_batches)):
                self._spend(max(batch.nbytes, batch.num_rows * _NUMBER_BYTES))
                batch.validate(full=True)
            table = file.read_all().flatten()

        def cells(place: int) -> Array:
            column = table.column(place)
            self._spend(max(0, sum(map(_written_out_bytes, column.chunks)) - column.nbytes))
            return _as_array(column)

        return Part(tuple(table.column_names), cells)

    def _hdf5(self, data: bytes) -> Iterator[Part]:
        """Arrays at the top, as D4RL has them, or a group for each episode, as Minari has."""
        h5py = self._library("h5py")
        with self._reading("HDF5"):
            file = h5py.File(io.BytesIO(data))
            episodes = sorted(
                (int(found[1]), name, group)
                for name, group in _members(h5py, file)
                if isinstance(group, h5py.Group) and (found := re.fullmatch(r"episode_?([0-9]{1,18})", name))
            )
            parts = [self._group(h5py, group, number) for number, _, group in episodes]
            parts = parts or [self._group(h5py, file, None)]
        with file:
            yield from parts

    def _group(self, h5py: Any, group: Any, episode: int | None) -> Part:
        found = dict(_members(h5py, group))
        for name in [name for name, member in found.items() if isinstance(member, h5py.Group)]:
            found |= {f"{name}/{inner}": member for inner, member in _members(h5py, found.pop(name))}
        arrays = {name: member for name, member in found.items() if isinstance(member, h5py.Dataset)}
        header = tuple(arrays)

        def cells(place: int) -> Array:
            array = arrays[header[place]]
            if array.external or array.is_virtual:
                raise InputError(f"{self.label} keeps {header[place]} in another file. Save it all in one.")
            self._spend(math.prod(array.shape or ()) * max(array.dtype.itemsize, _NUMBER_BYTES))
            with self._reading("HDF5"):
                return np.asarray(array[()])

        return Part(header, cells, episode)

    def _spend(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > limits.LOG_BYTES:
            raise self._too_large()

    def _too_large(self) -> InputError:
        most = limits.LOG_BYTES // limits.MEBIBYTE
        return InputError(f"{self.label} unpacks to more than the limit of {most:,} MiB. Give a part of it.")

    def _library(self, name: str) -> Any:
        try:
            return importlib.import_module(name)
        except ImportError:
            raise InputError(
                f"{self.label} needs {name.partition('.')[0]}. Install it with: pip install 'stache-verify[logs]'"
            ) from None

    @contextmanager
    def _reading(self, form: str) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # these libraries raise almost anything for a damaged file
            raise InputError(
                f"{self.label} is a damaged or incomplete {form} file ({str(error)[:120]}). Copy or save it again."
            ) from None


def _members(h5py: Any, group: Any) -> list[tuple[str, Any]]:
    """Links, which may lead to other files, are not followed."""
    return [(name, group[name]) for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]


def _written_out_bytes(array: Any) -> int:
    """Of an Arrow array, with each use of a dictionary's text counted."""
    import pyarrow as arrow
    from pyarrow import compute

    if isinstance(array, arrow.StructArray):
        return sum(map(_written_out_bytes, array.flatten()))
    if isinstance(array, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
        return _written_out_bytes(array.flatten())
    texts = arrow.string(), arrow.large_string(), arrow.binary(), arrow.large_binary()
    if isinstance(array, arrow.DictionaryArray) and array.dictionary.type in texts:
        return int(compute.sum(compute.binary_length(array.dictionary).take(array.indices), min_count=0).as_py())
    return int(array.nbytes)


def _as_array(column: Any) -> Array:
    """An Arrow column. Lists of one length become a further axis."""
    import pyarrow as arrow

    array = column.combine_chunks() if isinstance(column, arrow.ChunkedArray) else column
    if array.null_count == 0 and len(array):
        if isinstance(array, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
            if len(array.value_lengths().unique()) == 1:
                inner = _as_array(array.flatten())
                return inner.reshape(len(array), len(inner) // len(array), *inner.shape[1:])
        elif arrow.types.is_primitive(array.type):
            return np.asarray(array.to_numpy(zero_copy_only=False))
    return np.fromiter(array.to_pylist(), object, len(array))


def _without_padding(part: Part) -> Part:
    """In Minari's Arrow files the last observation has an action of zeros, which nobody took."""

    def cells(place: int) -> Any:
        is_action = loose(part.header[place]).partition(".")[0] in ACTION
        return part.cells(place)[:-1] if is_action else part.cells(place)

    return replace(part, cells=cells)
