"""An ONNX model as a policy."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.network.readers.chain import Chain
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.ports import GraphPolicy, InputLayout, Port, choose_output
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.arrays import Array

_TYPES = {"float": "float32", "double": "float64"} | {
    name: name for name in ("float16", "bool", "uint8", "int8", "uint16", "int16", "int32", "int64")
}


def load_onnx(data: bytes, path: Path | None, output: str | int | None) -> "OnnxPolicy":
    if any(importlib.util.find_spec(name) is None for name in ("onnx", "onnxruntime")):
        raise PolicyError('ONNX needs onnx and onnxruntime. Install them with: pip install "stache-verify[onnx]".')
    from stache_verify.policies.formats.onnx.file import self_contained

    return OnnxPolicy(self_contained(data, path), str(path or "The ONNX model"), output)


def load_session(session: Any, output: str | int | None) -> "OnnxPolicy":
    """A session does not show its graph, but it remembers where that came from."""
    data, path = getattr(session, "_model_bytes", None), getattr(session, "_model_path", None)
    if not data and not path:
        raise PolicyError("The onnxruntime session does not say which model it runs. Give the .onnx file instead.")
    content = data or files.read_bytes(str(path), "session's model file", limits.POLICY_BYTES)
    policy = load_onnx(content, Path(path) if path else None, output)
    if path and not _agree(session, policy):
        raise PolicyError(
            f"{path} has changed since the session was made from it. Make a new session, or give the file."
        )
    return policy


def _agree(session: Any, policy: "OnnxPolicy") -> bool:
    random = np.random.default_rng(0)
    for scale in (0, 1, 1, 1, 2, 2, 2, 2):
        inputs = {p.name: (scale * random.random([n or 1 for n in p.shape])).astype(p.dtype) for p in policy.ports}
        try:
            theirs, ours = (runner.run(None, inputs) for runner in (session, policy.session))
            pairs = [(a, b) for a, b in zip(theirs, ours, strict=True) if np.asarray(a).dtype.kind in "biuf"]
            if not all(np.allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True) for a, b in pairs):
                return False
        except Exception:  # onnxruntime's errors have no common root
            return False
    return True


def start_session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors reach the user through ours
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


class OnnxPolicy(GraphPolicy):
    kind = "ONNX model"

    def __init__(self, model: bytes, label: str, output: str | int | None) -> None:
        self.model, self.label = model, label
        self.session = self._start()
        outputs = self.session.get_outputs()
        notes = [f"{port.type.removeprefix('tensor(').removesuffix(')')}, shape {port.shape}" for port in outputs]
        self.output = outputs[choose_output([port.name for port in outputs], output, notes)].name
        self.sha256 = digest("ONNX", model, self.output)
        ports = [self._port(declared) for declared in self.session.get_inputs()]
        if not ports:
            raise PolicyError(f"{label} has no input. Export it with the observation as its input.")
        super().__init__(ports)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "session"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.session = self._start()

    def run(self, layout: InputLayout, inputs: list[Array]) -> Array:
        named = {port.name: array for port, array in zip(self.ports, inputs, strict=True)}
        return np.asarray(self.session.run([self.output], named)[0])

    def read(self, layout: InputLayout) -> Chain:
        from stache_verify.network.readers.onnx_graph import read_graph

        return read_graph(self.model, self.ports[0].name, layout.start(), self.output)

    def _start(self) -> Any:
        try:
            return start_session(self.model)
        except Exception as error:  # onnxruntime's errors have no common root
            raise PolicyError(f"onnxruntime cannot run {self.label}: {error!s:.400}. Export it again.") from None

    def _port(self, declared: Any) -> Port:
        dtype = _TYPES.get(declared.type.removeprefix("tensor(").removesuffix(")"))
        if dtype is None:
            raise PolicyError(f"{self.label} takes a {declared.type}, not numbers. Call it from a Python function.")
        return Port(declared.name, tuple(n if isinstance(n, int) and n > 0 else None for n in declared.shape), dtype)
