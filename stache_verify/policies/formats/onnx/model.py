"""An ONNX model as a policy."""

import importlib.util
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.network.graph import Unreadable
from stache_verify.network.readers.tensor import Tensor
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.patches import keeps_methods
from stache_verify.policies.formats.ports import GraphPolicy, InputLayout, Port, choose_output
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.arrays import Array

_TYPES = {"float": "float32", "double": "float64"} | {
    name: name for name in ("float16", "bool", "uint8", "int8", "uint16", "int16", "int32", "int64")
}
_ON_THE_CPU = {"CPUExecutionProvider", "AzureExecutionProvider"}  # the second runs no standard operator
_SAME_FILE = "The session's model file is unchanged since the session was made (compared on seeded inputs)."


def load_onnx(data: bytes, path: Path | None, output: str | int | None) -> "OnnxPolicy":
    return OnnxPolicy(_model(data, path), str(path or "The ONNX model"), output)


def load_session(session: Any, output: str | int | None) -> "OnnxPolicy":
    """A session does not show its graph, but it remembers where that came from."""
    data, path = getattr(session, "_model_bytes", None), getattr(session, "_model_path", None)
    if not data and not path:
        raise PolicyError("The onnxruntime session does not say which model it runs. Give the .onnx file instead.")
    content = data or files.read_bytes(str(path), "session's model file", limits.POLICY_BYTES)
    model = _model(content, Path(path) if path else None)
    policy = SessionPolicy(session, model, str(path or "The ONNX model"), output)
    if path and policy.runs_its_model:
        if not _agree(session, start_session(model), policy.ports):
            raise PolicyError(
                f"{path} has changed since the session was made from it. Make a new session, or give the file."
            )
        policy.pinned, policy.assumptions = False, (_SAME_FILE,)
    return policy


def _model(data: bytes, path: Path | None) -> bytes:
    if any(importlib.util.find_spec(name) is None for name in ("onnx", "onnxruntime")):
        raise PolicyError('ONNX needs onnx and onnxruntime. Install them with: pip install "stache-verify[onnx]".')
    from stache_verify.policies.formats.onnx.file import self_contained

    return self_contained(data, path)


def _agree(theirs: Any, ours: Any, ports: tuple[Port, ...]) -> bool:
    """One model under the same options gives the same bits."""
    random = np.random.default_rng(0)
    for scale in (0, *[1, 2, -1, 30, -30, 1000] * 4):
        inputs = {}
        for port in ports:
            size = scale if port.dtype.startswith("float") else min(abs(scale), 2)  # whole numbers may be indices
            inputs[port.name] = (size * random.random([n or 1 for n in port.shape])).astype(port.dtype)
        if _numbers(theirs, inputs) != _numbers(ours, inputs):
            return False
    return True


def _numbers(session: Any, inputs: dict[str, Array]) -> list[bytes] | None:
    try:
        return [part.tobytes() for part in map(np.asarray, session.run(None, inputs)) if part.dtype.kind in "biuf"]
    except Exception:  # onnxruntime's errors have no common root
        return None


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

    def __copy__(self) -> "OnnxPolicy":
        """A copy in this process shares the session."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def run(self, layout: InputLayout, inputs: list[Array]) -> Array:
        named = {port.name: array for port, array in zip(self.ports, inputs, strict=True)}
        return np.asarray(self.session.run([self.output], named)[0])

    def read(self, layout: InputLayout) -> Tensor:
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


class SessionPolicy(OnnxPolicy):
    """The user's own session is the runtime that is asked.

    Session options can override weights, and do not show whether they did. So the model stands for the session only
    if that was made with none.
    """

    def __init__(self, session: Any, model: bytes, label: str, output: str | int | None) -> None:
        self.session = session
        without_options = getattr(session, "_sess_options_initial", "unknown") is None
        on_the_cpu = set(session.get_providers()) <= _ON_THE_CPU
        self.pinned = self.runs_its_model = without_options and on_the_cpu and keeps_methods(session, "run")
        super().__init__(model, label, output)

    def __getstate__(self) -> dict[str, Any]:
        if not self.runs_its_model:
            raise pickle.PicklingError("an onnxruntime session with options of its own cannot be sent to a worker")
        return super().__getstate__()

    def read(self, layout: InputLayout) -> Tensor:
        if not self.runs_its_model:
            raise Unreadable(
                "its session has options, providers or code of its own, which may override the model's weights "
                "(if they do not, give the .onnx file)"
            )
        return super().read(layout)

    def _start(self) -> Any:
        return vars(self).get("session") or super()._start()
