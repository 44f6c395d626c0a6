"""The violating states of a proof as a file: CSV or JSON Lines if its name ends so, and otherwise a JSON list."""

import json
import os

from stache_verify.report.exports.cells import lines, safe
from stache_verify.results.proof import Proof
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.files import PathLike, write_atomically

_AS_JSON = ("seen", "observation", "allowed", "allowed_indices")


def save(result: Proof, path: PathLike) -> None:
    if result.violating_states is None:
        raise InputError("The violating states were not listed. Call prove with violations=True.")
    rows, name = [vars(state) for state in result.violating_states], os.fspath(path).lower()
    if name.endswith(".csv"):
        factors = result.context.domain.space.names
        header: list[object] = [
            *factors,
            *(f"violation_{key}" if key in factors else key for key in ("property", "action", *_AS_JSON)),
        ]
        cells: list[list[object]] = [
            [*row["state"].values(), row["property"], _text(row["action"]), *(_json(row[key]) for key in _AS_JSON)]
            for row in rows
        ]
        write_atomically(path, lines(map(safe, line) for line in [header, *cells]))
    elif name.endswith((".jsonl", ".ndjson")):
        write_atomically(path, "".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        write_atomically(path, "[" + ",\n ".join(map(json.dumps, rows)) + "]\n")


def _text(action: object) -> object:
    return _json(action) if isinstance(action, dict) else action


def _json(value: object) -> str:
    return "" if value is None else json.dumps(value)
