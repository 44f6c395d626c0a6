"""Logs in binary files: .npz, Parquet and Arrow. Only the columns in use are read."""

import importlib
import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, StacheError, needing
from stache_verify.tables.log_layout import Header
from stache_verify.tables.npy import read_npy

TABLE_STARTS = (b"PAR1", b"ARROW1")  # the first bytes of a Parquet file and of an Arrow file
NUMBER_BYTES = 8  # the memory that a value takes once it is read, however small it is in the file
_MEASURED_ROWS = 1024  # rows per batch, when measuring how large a text column unpacks


@dataclass(frozen=True)
class TablePart:
    """A table, or one episode of a dataset."""

    header: Header
    cells: Callable[[int], Any]  # reads the column with this index
    episode: int | str | None = None
    name: str = ""  # the name of its file or HDF5 group, where the log has several
    rows: int = 0  # the number of rows; set only for a Parquet or an Arrow table
    doubt: str | None = None  # why an episode may lack its first steps, with a remedy


class BinaryLog:
    """Opens the parts of one log, and keeps their total unpacked size within the limit."""

    def __init__(self, label: str) -> None:
        self.label, self._unpacked = label, 0

    def npz(self, data: bytes) -> TablePart:
        with self.reading("zip"):
            archive = zipfile.ZipFile(io.BytesIO(data))
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise InputError(f"{self.label} is a workbook or another zip archive. Save it as CSV, or unpack it.")

        def cells(place: int) -> Array:
            self.spend(members[place].file_size)
            with self.reading("zip"), archive.open(members[place]) as member:
                array = read_npy(member.read(members[place].file_size), f"{self.label}, in {member.name},")
            self.spend(max(0, array.size * NUMBER_BYTES - members[place].file_size))
            return array

        return TablePart(tuple(member.filename.removesuffix(".npy") for member in members), cells)

    def table(self, data: bytes) -> TablePart:
        """Open Parquet or Arrow data, which must begin with one of `TABLE_STARTS`."""
        return self._parquet(data) if data.startswith(b"PAR1") else self._arrow(data)

    def _parquet(self, data: bytes) -> TablePart:
        with self.reading("Parquet"):
            file = self.library("pyarrow.parquet").ParquetFile(io.BytesIO(data))
            header = tuple(file.schema_arrow.empty_table().flatten().column_names)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            chunks = [group.column(i) for group in groups for i in range(group.num_columns)]

        def cells(place: int) -> Array:
            name = header[place]
            own = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(f"{name}.")]
            self.spend(spent := sum(max(c.total_uncompressed_size, c.num_values * NUMBER_BYTES) for c in own))
            with self.reading("Parquet"):
                # Parquet stores repeated text once, so the declared size of a text column may be far too small.
                if any(chunk.physical_type.endswith("BYTE_ARRAY") for chunk in own):
                    batches = file.iter_batches(_MEASURED_ROWS, columns=[name], use_threads=False)
                    for size in accumulate(sum(map(_written_out_bytes, batch.columns)) for batch in batches):
                        self.spend(max(0, size - spent))
                        spent = max(spent, size)
                return _as_array(file.read([name], use_threads=False).flatten().column(name))

        return TablePart(header, cells, rows=file.metadata.num_rows)

    def _arrow(self, data: bytes) -> TablePart:
        """An Arrow file does not declare its unpacked size, so a first pass measures it, one batch at a time."""
        arrow = self.library("pyarrow")
        with self.reading("Arrow"):
            file = arrow.ipc.open_file(data)
            for batch in map(file.get_batch, range(file.num_record_batches)):
                self.spend(max(batch.nbytes, batch.num_rows * NUMBER_BYTES))
                batch.validate(full=True)
            table = file.read_all().flatten()

        def cells(place: int) -> Array:
            column = table.column(place)
            self.spend(max(0, sum(map(_written_out_bytes, column.chunks)) - column.nbytes))
            return _as_array(column)

        return TablePart(tuple(table.column_names), cells, rows=table.num_rows)

    def spend(self, size: int) -> None:
        """Count this many unpacked bytes against the limit."""
        self._unpacked += size
        if self._unpacked > limits.LOG_BYTES:
            most = limits.LOG_BYTES // limits.MEBIBYTE
            raise InputError(f"{self.label} unpacks to more than the limit of {most:,} MiB. Give a part of it.")

    def library(self, name: str) -> Any:
        with needing(self.label, name.partition(".")[0], "'stache-verify[logs]'"):
            return importlib.import_module(name)

    @contextmanager
    def reading(self, form: str) -> Iterator[None]:
        try:
            yield
        except (StacheError, MemoryError):
            raise
        except Exception as error:  # these libraries raise almost anything for a damaged file
            raise InputError(
                f"{self.label} is a damaged or incomplete {form} file ({str(error)[:120]}). Copy or save it again."
            ) from None


def _written_out_bytes(array: Any) -> int:
    """The unpacked size of an Arrow array. Dictionary-encoded text counts once for each row that uses it."""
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
    """Convert an Arrow column to NumPy. Lists of one length become a further axis."""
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
