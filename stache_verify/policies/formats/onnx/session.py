"""A user's live onnxruntime session as a policy, and whether it surely computes what its model states."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers.onnx_session import start_session
from stache_verify.network.readers.tensor import Tensor
from stache_verify.policies.formats.memory_ports import Pairs
from stache_verify.policies.formats.onnx.file import messages_in, self_contained
from stache_verify.policies.formats.onnx.model import OnnxPolicy
from stache_verify.policies.formats.onnx.parts import OnnxModel
from stache_verify.policies.formats.patches import keeps_methods
from stache_verify.policies.formats.ports import InputLayout
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import PolicyError

_ON_THE_CPU = {"CPUExecutionProvider", "AzureExecutionProvider"}  # Azure's provider runs no standard operator
_SAME_FILE = "The session's model file is unchanged since the session was made (compared on seeded inputs)."
_APPROXIMATIONS = (
    "optimization.enable_gelu_approximation",
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "session.enable_quant_qdq_cleanup",
)


class SessionPolicy(OnnxPolicy):
    """An ONNX model that is queried through the user's own session.

    Session options can change the rounding, and the hash does not cover them. So a session with options is not
    `pinned`, and cannot be sent to a worker.
    """

    def __init__(self, session: Any, output: str | int | None, memory: Pairs | None) -> None:
        """A session does not expose its graph, so we read the bytes or the file that it came from."""
        data, path = getattr(session, "_model_bytes", None), getattr(session, "_model_path", None)
        if not data and not path:
            raise PolicyError("The onnxruntime session does not say which model it runs. Give the .onnx file instead.")
        content = data or files.read_bytes(str(path), "session's model file", limits.POLICY_BYTES)
        self.session, self.model = session, self_contained(content, Path(path) if path else None)
        self.runs_its_model = _runs_model(session, content)
        self.pinned = self._portable = self.runs_its_model and not _has_options(session)
        super().__init__(self.model, str(path or "The ONNX model"), output, memory)
        if path and self.runs_its_model:
            if not self._agrees_with_model():
                raise PolicyError(
                    f"{path} has changed since the session was made from it. Make a new session, or give the file."
                )
            self.pinned = False
            self.assume(_SAME_FILE)

    def __getstate__(self) -> dict[str, Any]:
        if not self._portable:
            raise pickle.PicklingError("an onnxruntime session with options of its own cannot be sent to a worker")
        return super().__getstate__()

    def read(self, layout: InputLayout, start: list[Tensor], place: int) -> Tensor:
        if not self.runs_its_model:
            raise Unreadable(
                "its session has options, providers or code that may replace the model's weights or its arithmetic "
                "(if they do not, give the .onnx file)"
            )
        return super().read(layout, start, place)

    def _open(self, model: bytes) -> None:
        """Open nothing: keep the user's session and its whole model, so that a worker's session has the same inputs."""

    def _agrees_with_model(self) -> bool:
        """Whether the session and a new one for the model, with the same options, agree exactly on seeded inputs."""
        try:
            fresh = start_session(self.model, _options_of(self.session) if _has_options(self.session) else None)
        except Exception:  # onnxruntime's errors have no common root
            return False
        outputs, random = OnnxModel(self.model).deterministic_outputs(), np.random.default_rng(0)
        for scale in (0, *[1, 2, -1, 30, -30, 1000] * 4):
            inputs = {}
            for port in self.declared:
                size = scale if port.dtype.startswith("float") else min(abs(scale), 2)  # whole numbers may be indices
                inputs[port.name] = (size * random.random([n or 1 for n in port.shape])).astype(port.dtype)
            if _numbers(self.session, outputs, inputs) != _numbers(fresh, outputs, inputs):
                return False
        return True


def _numbers(session: Any, outputs: list[str], inputs: dict[str, Array]) -> list[bytes] | None:
    try:
        return [part.tobytes() for part in map(np.asarray, session.run(outputs, inputs)) if part.dtype.kind in "biuf"]
    except Exception:  # onnxruntime's errors have no common root
        return None


def _runs_model(session: Any, original: bytes) -> bool:
    """Whether the session surely computes what `original` states: on the CPU, unpatched, and with its weights."""
    if not set(session.get_providers()) <= _ON_THE_CPU or not keeps_methods(session, "run"):
        return False
    return not _has_options(session) or _options_keep_model(session, original)


def _has_options(session: Any) -> bool:
    return getattr(session, "_sess_options_initial", "unknown") is not None


def _options_of(session: Any) -> Any:
    """A copy of the session's options, changed so that a new session made with them writes no file."""
    options = session._sess.session_options
    options.optimized_model_filepath, options.enable_profiling = "", False
    return options


def _options_keep_model(session: Any, original: bytes) -> bool:
    """Whether the options surely replace no weight of `original`, the session's model, and turn on no approximation.

    Most options only say how to run a model. But some replace its weights, and no attribute shows that.
    Replacing external weights cannot be detected, so the answer is False for a model that has any. Other weights are
    replaced by name, and `add_initializer` refuses a name that the options already hold, so we try to add every name.
    Node outputs are tried too, since constant folding may turn one into a weight.
    """
    options, messages = _options_of(session), list(messages_in(onnx.load_model_from_string(original)))
    tensors = [message for message in messages if isinstance(message, onnx.TensorProto)]
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors):
        return False
    computed = {name for message in messages if isinstance(message, onnx.NodeProto) for name in message.output}
    value = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))
    try:
        for name in (computed | {tensor.name for tensor in tensors}) - {""}:
            options.add_initializer(name, value)
    except RuntimeError:
        return False
    return not any(_is_set(options, key) for key in _APPROXIMATIONS)


def _is_set(options: Any, key: str) -> bool:
    try:
        return bool(options.get_session_config_entry(key) != "0")
    except RuntimeError:  # it has no such entry
        return False
