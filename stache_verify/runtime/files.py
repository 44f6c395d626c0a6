"""Reading files as people save them, and writing files so that nothing is ever half written."""

import gzip
import io
import os
import re
import secrets
import tomllib
import zlib
from decimal import Decimal
from pathlib import Path
from typing import Any

import charset_normalizer

from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError, cause_of
from stache_verify.runtime.overwrites import PathLike as PathLike
from stache_verify.runtime.overwrites import note_input
from stache_verify.runtime.overwrites import require_writable as require_writable

GZIP_START = b"\x1f\x8b"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]


def read_bytes(path: PathLike, what: str, limit: int) -> bytes:
    """The content of the user's `what` (such as "domain file"), refused if it is larger than `limit`."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > limit else file.read(size + 1 if size else limit + 1)
    except FileNotFoundError:
        raise InputError(f"The {what} {path} does not exist. Check the path.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the {what} {path}: {cause_of(error)}. Give a readable file.") from None
    note_input(path)
    if max(size, len(data)) > limit:
        raise InputError(
            f"The {what} {path} is larger than the limit of {limit // limits.MEBIBYTE} MiB. Give a smaller one."
        )
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the {what} itself. Fetch it with `git lfs pull`.")
    return data


def read_unzipped(path: PathLike, what: str, limit: int) -> bytes:
    """As `read_bytes`, and unpacked if the file is gzipped. The limit holds for the unpacked content too."""
    data = read_bytes(path, what, limit)
    if not data.startswith(GZIP_START):
        return data
    try:
        if gzip.GzipFile(fileobj=io.BytesIO(data)).seek(limit + 1) <= limit:  # measures the content without holding it
            return gzip.decompress(data)
    except (OSError, EOFError, zlib.error):
        raise InputError(
            f"The {what} {path} is damaged or incomplete: it is not a whole gzip file. Download or save it again."
        ) from None
    raise InputError(
        f"The {what} {path} unpacks to more than the limit of {limit // limits.MEBIBYTE:,} MiB. Give a smaller one."
    )


def decode(data: bytes, label: str = "The file") -> str:
    """Text in UTF-8, UTF-16, UTF-32 or Windows-1252, without its byte order mark and with plain line ends."""
    # Code and data look noisier than prose to the detector, so it gets one long sample and a high noise threshold. An
    # encoding declared in the text is ignored, since that line stays when an editor saves the file in another encoding.
    best = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=4096, threshold=0.5, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if best is None:
        raise InputError(f"{label} is not a text file, or its encoding cannot be told. Save it as UTF-8.")
    return str(best).lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: PathLike, what: str) -> dict[str, Any]:
    """A TOML file, with its decimals exact."""
    text = decode(read_bytes(path, what, limits.TEXT_FILE_BYTES), f"The {what} {path}")
    try:
        try:
            return tomllib.loads(text, parse_float=Decimal)
        except tomllib.TOMLDecodeError:  # perhaps pasted from a web page or a chat
            pasted = re.sub(r"\A\s*```\w*$|^```\s*\Z", "", text, flags=re.MULTILINE)
            return tomllib.loads(pasted.replace("\u00a0", " "), parse_float=Decimal)
    except RecursionError:
        raise InputError(f"The {what} {path} nests too deeply. Write it with plain tables and lists.") from None
    except (ValueError, ArithmeticError) as error:
        raise InputError(
            f"The {what} {path} is not valid TOML: {error}. "
            'Text needs straight quotes ("..."), and decimals a point (0.5).'
        ) from None


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Afterwards the file holds either all of `content` or what it held before."""
    require_writable(path)
    data = content.encode("utf-8", errors="backslashreplace") if isinstance(content, str) else content
    try:
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device can only be written in place
            Path(path).write_bytes(data)
        else:
            _replace(Path(path).resolve(), data)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {cause_of(error)}. Choose another place.") from None


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
