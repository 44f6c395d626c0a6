"""Reading zip files, with a limit on their unpacked size."""

import io
import lzma
import zipfile
import zlib

from stache_verify.runtime import limits
from stache_verify.runtime.errors import PolicyError

_DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError, RuntimeError, OverflowError)


def is_zip(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"PK\x05\x06"))


class Archive:
    """The entries of a zip. If they all lie in one folder, their names leave that folder out."""

    def __init__(self, data: bytes, label: str) -> None:
        self.label = label
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except _DAMAGED:
            raise self.damaged("it cannot be opened as a zip") from None
        # A zip is opened from its end, so one that was cut off may open as another zip stored inside it.
        if min((entry.header_offset for entry in self._zip.infolist()), default=0) != 0:
            raise self.damaged("its end is missing")
        entries = [e for e in self._zip.infolist() if not e.is_dir() and not e.filename.startswith("__MACOSX/")]
        if sum(entry.file_size for entry in entries) > limits.POLICY_BYTES:
            raise too_large(label)
        folders = {entry.filename.partition("/")[0] + "/" for entry in entries}
        folder = folders.pop() if len(folders) == 1 else ""
        self.entries = {entry.filename.removeprefix(folder): entry for entry in entries}

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def read(self, name: str) -> bytes:
        if name not in self.entries:
            raise self.damaged(f"it has no entry {name!r}")
        try:
            with self._zip.open(self.entries[name]) as entry:
                return entry.read(self.entries[name].file_size + 1)
        except _DAMAGED:
            raise self.damaged(f"its entry {name!r} cannot be unpacked") from None

    def damaged(self, cause: str) -> PolicyError:
        return PolicyError(f"{self.label} is damaged or incomplete: {cause}. Download or save it again.")


def too_large(label: str) -> PolicyError:
    return PolicyError(
        f"{label} unpacks to more than the limit of {limits.POLICY_BYTES // limits.MEBIBYTE} MiB. Give a smaller one."
    )
