"""The certificate, one JSON object. See docs/reference/certificates.md, and certificates/schema.json for its schema."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.kernel.arrays import BATCH, Ranks
from stache_verify.kernel.certificate import FORMAT, VERSIONS
from stache_verify.runtime import files

Json = dict[str, Any]

VERSION = VERSIONS[-1]
LISTED_COUNTERFACTUALS = 10_000

_LINE = 120


def make_certificate(kind: str, subject: Subject, claim: Json, assumptions: Sequence[str], proof: Json) -> Json:
    return {
        "format": FORMAT,
        "version": VERSION,
        "kind": kind,
        "domain": subject.domain.describe(),
        "policies": subject.identities(),
        "claim": claim,
        "assumptions": list(assumptions),
        "attachments": {"certified": False},
        "proof": proof,
    }


def save_certificate(certificate: Json, path: files.PathLike) -> None:
    files.write_atomically(path, _pretty(certificate, "") + "\n")


def _pretty(value: Any, indent: str) -> str:
    """JSON text that is indented for a reader, except that short values and long lists of data take one line."""
    inner = indent + "  "
    if isinstance(value, list) and value and isinstance(value[0], dict | str) and len(value) <= 200:
        if len(flat := json.dumps(value, allow_nan=False)) + len(indent) <= _LINE:
            return flat
        return "[\n" + ",\n".join(inner + _pretty(item, inner) for item in value) + f"\n{indent}]"
    if not isinstance(value, dict):
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    items = [f"{json.dumps(key)}: {_pretty(item, inner)}" for key, item in value.items()]
    if sum(len(item) + 2 for item in items) + len(indent) <= _LINE and not any("\n" in item for item in items):
        return "{" + ", ".join(items) + "}"
    return "{\n" + ",\n".join(inner + item for item in items) + f"\n{indent}}}"


def pack_states(ranks: Ranks) -> list[int]:
    """Run-length encode sorted, distinct ranks for a certificate: how many to skip, how many to take, and so on."""
    if not len(ranks):
        return []
    starts = range(0, len(ranks), BATCH)
    breaks = np.concatenate([np.flatnonzero(np.diff(ranks[i : i + BATCH + 1]) != 1) + i for i in starts])
    edges = np.column_stack((ranks[np.append(0, breaks + 1)], ranks[np.append(breaks, len(ranks) - 1)] + 1))
    return np.diff(edges.ravel(), prepend=0).tolist()
