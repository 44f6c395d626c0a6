"""The violating states of a proof as a file: CSV or JSON Lines if its name ends so, and otherwise a JSON list."""

import json
import os
from typing import Any

from stache_verify.report.exports.csv import lines, safe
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
        own = [f"violation_{key}" if key in factors else key for key in ("property", "action", *_AS_JSON)]
        write_atomically(path, lines(map(safe, line) for line in [[*factors, *own], *map(_cells, rows)]))
    elif name.endswith((".jsonl", ".ndjson")):
        write_atomically(path, "".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        write_atomically(path, "[" + ",\n ".join(map(json.dumps, rows)) + "]\n")


def _cells(row: dict[str, Any]) -> list[Any]:
    action = json.dumps(row["action"]) if isinstance(row["action"], dict) else row["action"]
    as_json = (None if row[key] is None else json.dumps(row[key]) for key in _AS_JSON)
    return [*row["state"].values(), row["property"], action, *as_json]
