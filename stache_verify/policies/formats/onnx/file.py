"""Turning an ONNX file, and any weight files beside it, into one self-contained model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from stache_verify.policies.formats.archive import too_large
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import PolicyError

# Metadata fields. They hold paths, stack traces and versions, so the hash would depend on where the export was made.
_METADATA = ("doc_string", "metadata_props", "producer_name", "producer_version")


def self_contained(data: bytes, path: Path | None) -> bytes:
    """The serialised model, with its external weights inlined and its metadata removed."""
    label = str(path or "The ONNX model")
    try:
        model = onnx.load_model_from_string(data)
    except Exception:  # protobuf's DecodeError, which onnx does not export
        model = onnx.ModelProto()
    if not model.graph.output:
        raise PolicyError(f"{label} is damaged or incomplete, or is not an ONNX model. Download or export it again.")
    messages = list(messages_in(model))
    _inline([m for m in messages if isinstance(m, onnx.TensorProto)], path, label, limits.POLICY_BYTES - len(data))
    for message in messages:
        for name in _METADATA:
            if name in message.DESCRIPTOR.fields_by_name:
                message.ClearField(name)
    return model.SerializeToString(deterministic=True)


def messages_in(message: Any) -> Iterator[Any]:
    """Every part of the model, however deep: subgraphs, functions and attributes too."""
    yield message
    for field, value in message.ListFields():
        if field.message_type is not None and field.name not in _METADATA:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from messages_in(part)


def _inline(tensors: list[onnx.TensorProto], path: Path | None, label: str, room: int) -> None:
    """Copy external weights into their tensors. Together they may take at most `room` bytes."""
    sidecars: dict[Path, bytes] = {}
    for tensor in tensors:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            where = {entry.key: entry.value for entry in tensor.external_data}
            sidecar = _sidecar(where.get("location", ""), path, label)
            if sidecar not in sidecars:
                sidecars[sidecar] = files.read_bytes(sidecar, "ONNX weights file", limits.POLICY_BYTES)
            size = len(sidecars[sidecar])
            offset = _count(where.get("offset", "0"))
            length = _count(where["length"]) if "length" in where else size - offset
            if min(offset, length) < 0 or offset + length > size:
                raise PolicyError(f"{sidecar} is damaged or incomplete. Download or export the model again.")
            room -= length
            if room < 0 or sum(map(len, sidecars.values())) > limits.POLICY_BYTES:
                raise too_large(label)
            tensor.raw_data = sidecars[sidecar][offset : offset + length]
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _count(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 20 else -1


def _sidecar(location: str, path: Path | None, label: str) -> Path:
    if path is None:
        raise PolicyError(f"{label} keeps its weights in {location!r}. Give the path of the .onnx file beside it.")
    folder = path.parent.resolve()
    if "\0" in location or not (folder / location).resolve().is_relative_to(folder):
        raise PolicyError(
            f"{label} keeps its weights in {location!r}, outside its own folder. Export it with the weights beside it."
        )
    if not (folder / location).is_file():
        raise PolicyError(f"{label} keeps its weights in {location!r}, which is missing. Copy that file beside it.")
    return path.parent / location
