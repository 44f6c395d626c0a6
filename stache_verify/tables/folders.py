"""Logs that are folders of Parquet or Arrow files: Minari's, LeRobot's, and those of Spark, Ray and pandas."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import InputError
from stache_verify.tables.binary import NUMBER_BYTES, TABLE_STARTS, BinaryLog, TablePart
from stache_verify.tables.episodes import episode_name, natural_order
from stache_verify.tables.log_layout import ACTION, listed, loose

log = logging.getLogger("stache_verify")

_NOTES = (".md", ".txt", ".json", ".yaml", ".yml", ".toml")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # in a folder name `column=value`, this value means an empty cell


def minari_hdf5(folder: Path) -> Path | None:
    """The HDF5 file of a Minari dataset, given the dataset's folder or its `data` folder. None if there is none."""
    return next((path for path in (folder / "data/main_data.hdf5", folder / "main_data.hdf5") if path.is_file()), None)


def folder_parts(binary: BinaryLog, folder: Path) -> Iterator[TablePart]:
    """A part for each file, at any depth, in the order of their names."""
    if (folder / "data/metadata.json").is_file() or (folder / "meta/info.json").is_file():  # Minari; LeRobot
        folder = folder / "data"
    is_minari = (folder / "metadata.json").is_file()
    for path in _data_files(folder, binary.label):
        data = files.read_bytes(folder / path, "log", limits.LOG_BYTES)
        if not data.startswith(TABLE_STARTS):
            raise InputError(
                f"{binary.label} is a folder, and {path} in it is not a Parquet or an Arrow file. "
                "Move that file out, or give one file as the log."
            )
        part = replace(binary.table(data), name=path.as_posix())
        partitions = dict(name.split("=", 1) for name in path.parent.parts if "=" in name)
        if is_minari and path.parent.name and not partitions:
            yield replace(_without_padding(part), episode=episode_name(path.parent.as_posix()))
        else:
            yield _with_partitions(binary, part, partitions)


def _data_files(folder: Path, label: str) -> list[Path]:
    """The files that hold rows. By convention, a name that starts with a dot or an underscore is not one."""
    paths: list[Path] = []
    notes: list[Path] = []
    for path in folder.rglob("*"):
        inner = path.relative_to(folder)
        hidden = any(re.fullmatch(r"[._][^=]*", name) for name in inner.parts)
        if hidden or path.name == "metadata.json" or (path.is_dir() and not path.is_symlink()):
            continue
        (notes if path.suffix.lower() in _NOTES else paths).append(inner)
    if not paths:
        raise InputError(f"{label} is a folder without a Parquet or an Arrow file. Give a file, or a dataset's folder.")
    if notes:
        log.warning(f"{label}: these files are taken as notes, and are not read: {listed(sorted(notes))}.")
    return sorted(paths, key=lambda path: natural_order(path.as_posix()))


def _with_partitions(binary: BinaryLog, part: TablePart, partitions: dict[str, str]) -> TablePart:
    """Add the columns that folder names such as `episode=3` stand for, and that the files inside leave out."""
    added = {unquote(name): value for name, value in partitions.items() if unquote(name) not in part.header}
    header = (*part.header, *added)

    def cells(place: int) -> Any:
        if place < len(part.header):
            return part.cells(place)
        binary.spend(part.rows * NUMBER_BYTES)
        value = added[header[place]]
        return [None if value == _NO_PARTITION else unquote(value)] * part.rows

    return replace(part, header=header, cells=cells)


def _without_padding(part: TablePart) -> TablePart:
    """Drop the last action. Minari's Arrow files pad an episode's final observation with an action of zeros."""

    def cells(place: int) -> Any:
        is_action = loose(part.header[place]).partition(".")[0] in ACTION
        return part.cells(place)[:-1] if is_action else part.cells(place)

    return replace(part, cells=cells)
