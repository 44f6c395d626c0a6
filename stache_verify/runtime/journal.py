"""A checkpoint: an append-only file of finished work, so that a kill at any moment costs the last record at most.

After one line of JSON that says what the work is about, each record is its length, its CRC-32, a 16-byte key and
the data. Searches are deterministic, so a resumed one asks for the same work again and finds it here.
"""

import hashlib
import json
import struct
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from stache_verify.runtime import files
from stache_verify.runtime.errors import InputError

_FORMAT = {"format": "stache-verify checkpoint", "version": 1}
_RECORD = struct.Struct("<II")
_KEY_BYTES = 16


def key_of(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(struct.pack("<Q", len(part)) + part for part in parts)).digest()[:_KEY_BYTES]


class Journal:
    def __init__(self, path: files.PathLike, about: dict[str, Any]) -> None:
        """`about` names the work, as in {"policy": ...}. A file made for other work is refused and left unchanged."""
        self._path = Path(path)
        self._records: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
        digests = {word: key_of(json.dumps(value, sort_keys=True).encode()).hex() for word, value in about.items()}
        files.require_writable(path)
        if self._path.exists() and self._path.stat().st_size:
            self._index(digests)
        else:
            files.write_atomically(path, json.dumps(_FORMAT | digests) + "\n")

    def __contains__(self, key: bytes) -> bool:
        return key in self._records

    def read(self, key: bytes) -> list[bytes]:
        """The data that earlier runs stored under a key."""
        if key not in self._records:
            return []
        with self._path.open("rb") as file:
            return [(file.seek(start), file.read(length))[1] for start, length in self._records[key]]

    def append(self, key: bytes, data: bytes) -> None:
        body = key + data
        try:
            with self._path.open("ab") as file:
                file.write(_RECORD.pack(len(body), zlib.crc32(body)) + body)
        except OSError as error:
            raise InputError(f"Cannot write the checkpoint {self._path}: {error}. Free some space.") from None

    def _index(self, digests: dict[str, str]) -> None:
        size = self._path.stat().st_size
        with self._path.open("r+b") as file:
            self._require_header(file.readline(4096), digests)
            end = file.tell()
            while len(head := file.read(_RECORD.size)) == _RECORD.size:
                length, crc = _RECORD.unpack(head)
                start = file.tell()
                if not _KEY_BYTES <= length <= size - start:
                    break
                # A damaged record is passed over, and its work is done again. The later ones are still good.
                if zlib.crc32(body := file.read(length)) == crc:
                    self._records[body[:_KEY_BYTES]].append((start + _KEY_BYTES, length - _KEY_BYTES))
                    end = file.tell()
            file.truncate(end)  # drops a record that a kill cut short

    def _require_header(self, line: bytes, digests: dict[str, str]) -> None:
        try:
            header = json.loads(line)
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict) or header.get("format") != _FORMAT["format"] or not line.endswith(b"\n"):
            raise InputError(f"{self._path} exists and is not a checkpoint. Give --checkpoint another file name.")
        if header.get("version") != _FORMAT["version"]:
            raise InputError(f"The checkpoint {self._path} is from a later release. Upgrade, or use a new file.")
        for word, digest in digests.items():
            if header.get(word) != digest:
                raise InputError(f"The checkpoint {self._path} was made for another {word}. Use a new file name.")
