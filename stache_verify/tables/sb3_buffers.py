"""Stable-Baselines3's replay and rollout buffers as logs, live or pickled. A pickle is never run.

A buffer holds arrays of shape (steps, environments, ...), allocated whole and filled up to `pos`. The rows are given
one environment after another, oldest first.
"""

from collections.abc import Mapping
from typing import Any, TypeGuard

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.runtime.errors import InputError
from stache_verify.tables import safe_pickle
from stache_verify.tables.binary import NUMBER_BYTES, BinaryLog, TablePart

PICKLE_START = b"\x80"
_FIELDS = {"observations", "actions", "action_space", "pos", "full", "buffer_size", "n_envs"}

Fields = Mapping[str, Any]  # a buffer's attributes

_STARTS_LATE = "the buffer's oldest episode may lack its first steps. Log whole episodes, or use --over rollouts"


def is_buffer(fields: Any) -> TypeGuard[Fields]:
    return isinstance(fields, dict) and fields.keys() >= _FIELDS


def saved_buffer(data: bytes) -> Fields | None:
    """The attributes of a pickled buffer. None if the pickle is damaged, or holds anything else."""
    try:
        fields = safe_pickle.unpickle(data).state
    except safe_pickle.MALFORMED:
        return None
    return fields if is_buffer(fields) else None


def buffer_part(binary: BinaryLog, fields: Fields) -> TablePart:
    try:
        buffer = _Buffer(binary, fields)
        columns, doubt = buffer.columns(), None if buffer.starts_whole() else _STARTS_LATE
    except InputError:
        raise
    except (*safe_pickle.MALFORMED, ZeroDivisionError):
        raise InputError(f"{binary.label} is a damaged SB3 buffer, or one of an unknown kind. Save it again.") from None
    header = tuple(columns)
    return TablePart(header, lambda place: columns[header[place]], doubt=doubt)


class _Buffer:
    def __init__(self, binary: BinaryLog, fields: Fields) -> None:
        self.binary, self.fields = binary, fields
        self.is_rollout = "episode_starts" in fields
        self.size, self.environments, self.position = (
            int(safe_pickle.array(fields[name])) for name in ("buffer_size", "n_envs", "pos")
        )

    def columns(self) -> dict[str, Array]:
        observations = self.fields["observations"]
        if isinstance(observations, dict):
            named = {f"observations/{key}": part for key, part in observations.items()}
        else:
            named = {"observations": observations}
        columns = {name: self._filled(array) for name, array in named.items()}
        columns["actions"] = self._as_taken(self._filled(self.fields["actions"]))
        columns["episode"] = self._episodes()
        return {
            name: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]) for name, array in columns.items()
        }

    def starts_whole(self) -> bool:
        """Whether each environment's oldest step begins an episode. A full replay buffer may have lost the start."""
        if self.is_rollout:
            return bool(self._filled(self.fields["episode_starts"], False)[:, :1].all())
        return not self.fields["full"]

    def _filled(self, saved: Any, may_be_flattened: bool = True) -> Array:
        """A saved array in the shape (environments, steps, ...), with only the recorded steps, oldest first."""
        array = safe_pickle.array(saved)
        if may_be_flattened and self.fields.get("generator_ready"):  # training flattens a rollout buffer in place
            array = array.reshape(self.environments, self.size, *array.shape[1:])
        else:
            array = array.reshape(self.size, self.environments, *array.shape[2:]).swapaxes(0, 1)
        if self.fields["full"]:
            # With `optimize_memory_usage`, the newest step's next observation overwrites the oldest step's: skip it.
            replaced = int(bool(self.fields.get("optimize_memory_usage")))
            array = np.roll(array, -self.position, axis=1)[:, replaced:]
        else:
            array = array[:, : self.position]
        self.binary.spend(array.size * NUMBER_BYTES)
        return array

    def _as_taken(self, actions: Array) -> Array:
        """The actions as the environment got them. Rollout buffers store controls unclipped, replay ones in -1..1."""
        bounds = safe_pickle.attributes(self.fields["action_space"])
        if "low" not in bounds:
            return actions
        low, high = safe_pickle.array(bounds["low"]).ravel(), safe_pickle.array(bounds["high"]).ravel()
        return np.clip(actions, low, high) if self.is_rollout else low + 0.5 * (actions + 1) * (high - low)

    def _episodes(self) -> Array:
        flags = self._filled(self.fields["episode_starts" if self.is_rollout else "dones"], False) > 0
        starts = flags if self.is_rollout else np.roll(flags, 1, axis=1)
        starts[:, :1] = True
        return np.cumsum(starts).reshape(starts.shape) - 1
