"""Logs in HDF5: arrays at the top, as D4RL has them, or a group for each episode, under any name and at any depth."""

import io
import logging
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.runtime.budget import running_budget
from stache_verify.runtime.errors import InputError
from stache_verify.tables.binary import NUMBER_BYTES, BinaryLog, TablePart
from stache_verify.tables.episodes import episode_name, natural_order
from stache_verify.tables.log_layout import ACTION, HEADINGS, Wanted, layout_of, listed, loose, names_something

log = logging.getLogger("stache_verify")

HDF5_START = b"\x89HDF"
_EPISODE_LIKE = re.compile(r"(ep|episode|demo|traj|trajectory|run|rollout)(?![a-z])", re.IGNORECASE)
_BESIDE_THE_ROWS = re.compile(r"next|infos?$", re.IGNORECASE)  # groups that hold further columns of a table


def hdf5_parts(binary: BinaryLog, data: bytes, wanted: Wanted) -> Iterator[TablePart]:
    h5py = binary.library("h5py")
    with binary.reading("HDF5"):
        file = h5py.File(io.BytesIO(data))
        walk = _Walk(h5py, binary, wanted)
        parts = list(walk.parts(file)) or [walk.part(file)]
    with file:
        yield from parts
    if walk.unread:
        log.warning(f"{binary.label}: these groups hold no states, and are not read: {listed(walk.unread)}.")


class _Walk:
    """Finds the tables in an HDF5 file. Links may lead to other files, so a link to needed data is refused."""

    def __init__(self, h5py: Any, binary: BinaryLog, wanted: Wanted) -> None:
        self.h5py, self.binary, self.wanted = h5py, binary, wanted
        self.unread: list[str] = []  # the names of groups that hold arrays but belong to no table, for a warning
        self._seen: set[Any] = set()  # through hard links, a group may have several names or contain itself

    def parts(self, group: Any, in_table: bool = False) -> Iterator[TablePart]:
        """The tables under a group. An episode's group without states is included, so that reading it reports that."""
        if group.id in self._seen:
            return
        self._seen.add(group.id)
        running_budget().tick()  # listing many thousands of episodes takes seconds
        part, members = self.part(group), self._members(group)
        inner = {name: member for name, member in members.items() if loose(name) not in HEADINGS}
        groups = {name: member for name, member in inner.items() if isinstance(member, self.h5py.Group)}
        has_actions = any(loose(name) in ACTION for name in members)
        like_episode = has_actions or bool(_EPISODE_LIKE.match(part.name.rpartition("/")[2]))
        is_table = self._has_state(part) and (like_episode or not in_table)
        below = [
            found
            for name, member in groups.items()
            if not (is_table and _BESIDE_THE_ROWS.match(name))
            for found in self.parts(member, in_table or is_table)
        ]
        for name, member in inner.items():
            if isinstance(member, self.h5py.ExternalLink) and (not is_table or _EPISODE_LIKE.match(name)):
                raise self._link(name)
        suspect = like_episode or (not in_table and names_something(part.header, self.wanted))
        if is_table or (part.header and suspect and (has_actions or not below)):
            yield part
        elif part.header and part.name and not in_table and not below:
            self.unread.append(part.name)
        yield from below

    def part(self, group: Any) -> TablePart:
        """The group's arrays as a table. Those of a Dict observation or action get names like `observations/goal`."""
        found = self._members(group)
        for name in [name for name in found if loose(name) in HEADINGS and isinstance(found[name], self.h5py.Group)]:
            found |= {f"{name}/{inner}": member for inner, member in self._members(found.pop(name)).items()}
        arrays = {name: member for name, member in found.items() if not isinstance(member, self.h5py.Group)}
        header, path = tuple(arrays), group.name.lstrip("/")

        def cells(place: int) -> Array:
            array = arrays[header[place]]
            if not isinstance(array, self.h5py.Dataset) or array.external or array.is_virtual:
                raise self._link(header[place])
            self.binary.spend(math.prod(array.shape or ()) * max(array.dtype.itemsize, NUMBER_BYTES))
            with self.binary.reading("HDF5"):
                return np.asarray(array[()])

        return TablePart(header, cells, episode_name(path) if path else None, path)

    def _members(self, group: Any) -> dict[str, Any]:
        links = {name: group.get(name, getlink=True) for name in sorted(group, key=natural_order)}
        return {name: group[name] if isinstance(link, self.h5py.HardLink) else link for name, link in links.items()}

    def _has_state(self, part: TablePart) -> bool:
        try:
            layout_of(part.header, self.wanted, "")
        except InputError:
            return False
        return True

    def _link(self, name: str) -> InputError:
        return InputError(
            f"{self.binary.label} has {name} only as a link, or in another file. Save the data itself in this one."
        )
