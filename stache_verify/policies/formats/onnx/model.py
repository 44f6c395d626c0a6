"""An ONNX model as a policy."""

import copy
import importlib.util
import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Mask
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers.onnx_session import start_session
from stache_verify.network.readers.tensor import Tensor
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.memory_ports import Pairs
from stache_verify.policies.formats.patches import keeps_methods
from stache_verify.policies.formats.ports import GraphPolicy, Inlet, InputLayout, Port, output_and_memory
from stache_verify.policies.policy import Output, Policy, TakesMask
from stache_verify.runtime import files, limits
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Actions, Controls
from stache_verify.space.observation import Observations, ObservationSpec
from stache_verify.space.space import Space

_TYPES = {"float": "float32", "double": "float64"} | {
    name: name for name in ("float16", "bool", "uint8", "int8", "uint16", "int16", "int32", "int64")
}
_ON_THE_CPU = {"CPUExecutionProvider", "AzureExecutionProvider"}  # Azure's runs no standard operator
_MASK = "action_masks"  # the input by which Unity ML-Agents allows an action (1) or bars it (0)
_NO_MASK = f"The model's input {_MASK} is all ones: every action is allowed."
_SAME_FILE = "The session's model file is unchanged since the session was made (compared on seeded inputs)."


def load_onnx(data: bytes, path: Path | None, output: str | int | None, memory: Pairs | None = None) -> "OnnxPolicy":
    return OnnxPolicy(_model(data, path), str(path or "The ONNX model"), output, memory)


def load_session(session: Any, output: str | int | None, memory: Pairs | None = None) -> "OnnxPolicy":
    """Load a live onnxruntime session. It does not expose its graph, so we read the bytes or the file it came from."""
    data, path = getattr(session, "_model_bytes", None), getattr(session, "_model_path", None)
    if not data and not path:
        raise PolicyError("The onnxruntime session does not say which model it runs. Give the .onnx file instead.")
    content = data or files.read_bytes(str(path), "session's model file", limits.POLICY_BYTES)
    model = _model(content, Path(path) if path else None)
    policy = SessionPolicy(session, model, str(path or "The ONNX model"), output, memory, _runs_model(session, content))
    if path and policy.runs_its_model:
        if not _agree(session, model, policy.declared):
            raise PolicyError(
                f"{path} has changed since the session was made from it. Make a new session, or give the file."
            )
        policy.pinned, policy.assumptions = False, (*policy.assumptions, _SAME_FILE)
    return policy


def _model(data: bytes, path: Path | None) -> bytes:
    if any(importlib.util.find_spec(name) is None for name in ("onnx", "onnxruntime")):
        raise PolicyError('ONNX needs onnx and onnxruntime. Install them with: pip install "stache-verify[onnx]".')
    from stache_verify.policies.formats.onnx.file import self_contained

    return self_contained(data, path)


def _runs_model(session: Any, original: bytes) -> bool:
    """Whether the session surely computes what `original` states: on the CPU, unpatched, and with its weights."""
    from stache_verify.policies.formats.onnx.options import keeps_model

    if not set(session.get_providers()) <= _ON_THE_CPU or not keeps_methods(session, "run"):
        return False
    return not _has_options(session) or keeps_model(session, original)


def _has_options(session: Any) -> bool:
    return getattr(session, "_sess_options_initial", "unknown") is not None


def _agree(theirs: Any, model: bytes, ports: list[Port]) -> bool:
    """Whether the user's session and a new one for `model`, with the same options, agree exactly on seeded inputs."""
    from stache_verify.policies.formats.onnx.options import options_of
    from stache_verify.policies.formats.onnx.parts import OnnxModel

    try:
        ours = start_session(model, options_of(theirs) if _has_options(theirs) else None)
    except Exception:  # onnxruntime's errors have no common root
        return False
    outputs, random = OnnxModel(model).deterministic_outputs(), np.random.default_rng(0)
    for scale in (0, *[1, 2, -1, 30, -30, 1000] * 4):
        inputs = {}
        for port in ports:
            size = scale if port.dtype.startswith("float") else min(abs(scale), 2)  # whole numbers may be indices
            inputs[port.name] = (size * random.random([n or 1 for n in port.shape])).astype(port.dtype)
        if _numbers(theirs, outputs, inputs) != _numbers(ours, outputs, inputs):
            return False
    return True


def _numbers(session: Any, outputs: list[str], inputs: dict[str, Array]) -> list[bytes] | None:
    try:
        return [part.tobytes() for part in map(np.asarray, session.run(outputs, inputs)) if part.dtype.kind in "biuf"]
    except Exception:  # onnxruntime's errors have no common root
        return None


class OnnxPolicy(GraphPolicy, TakesMask):
    """`ports` are the inputs that the observation must fill. `run` fills the session's other inputs."""

    kind = "ONNX model"
    session: Any
    model: bytes  # the serialised model that the session runs
    runs_its_model = True  # False for a user's session whose options, providers or code may change what it computes
    _last_read: tuple[InputLayout, Tensor] | None = None  # `bind` mostly needs the same reading as loading did

    def __init__(self, model: bytes, label: str, output: str | int | None, memory: Pairs | None) -> None:
        from stache_verify.policies.formats.onnx.parts import OnnxModel

        whole, self.label = OnnxModel(model), label
        self.output, pairs = output_and_memory(
            {name: shape or () for name, shape in whole.shapes(whole.inputs).items() if name != _MASK},
            whole.shapes(whole.outputs),
            output,
            memory,
            lambda outputs: whole.part_for(*outputs).inputs,
            list(whole.outputs.values()),
        )
        self.input_names, self.output_names = whole.inputs, list(whole.outputs)
        self.output_name, self.sha256 = self.output, digest("ONNX", model, self.output)
        part = whole.deterministic_part_for(self.output, pairs.values(), label)
        self.mixes_rows = part.mixes_rows()
        # onnxruntime may fuse, and so round, a subgraph differently from the whole model. So run the whole if we can.
        if part.inputs == whole.inputs and whole.randomness() is None:
            with suppress(PolicyError):
                self._open(model)
        if "model" not in vars(self):
            self._open(part.serialized())
        self.declared = [self._port(declared) for declared in self.session.get_inputs()]
        if not self.declared:
            raise PolicyError(
                f"{label} has no input on which its output {self.output!r} depends. "
                "Export it with the observation as its input, or choose another output with --policy-output."
            )
        ports = [port for port in self.declared if port.name in part.inputs] or self.declared
        self.mask = next((port for port in ports if len(ports) > 1 and _is_mask(port)), None)
        ports = [port for port in ports if port is not self.mask]
        super().__init__(ports, set(whole.inputs) - {port.name for port in ports}, pairs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("session", "_last_read")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.session = self._start(self.model)

    def __copy__(self) -> "OnnxPolicy":
        """A copy in this process shares the session."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def returning(self, tensor: str) -> "OnnxPolicy":
        """The same model with another output, which may be any tensor that one of its nodes computes."""
        from stache_verify.policies.formats.onnx.parts import OnnxModel

        return OnnxPolicy(OnnxModel(self.model).with_output(tensor, self.label), self.label, tensor, {})

    def expect_mask(self) -> None:
        self.needs_mask = self.mask is not None

    def fit(self, spec: ObservationSpec) -> InputLayout | None:
        layout = super().fit(spec)
        if layout is not None and self.mask is not None and _MASK in dict(spec.parts):
            return _with_mask(layout, self.mask)
        return layout

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        bound = super().bind(space, action, spec)
        if self.mask is not None and self.needs_mask:
            bound.action_count = getattr(action, "size", self.mask.shape[1])
        elif self.mask is not None and _MASK not in dict(spec.parts):
            bound.assume(_NO_MASK)
        return bound

    def before_softmax(self) -> Policy:
        from stache_verify.policies.formats.onnx.logits import with_logits

        if isinstance(self.action, Controls) or (found := with_logits(self.model, self.output)) is None:
            return super().before_softmax()
        if not self.runs_its_model:
            raise PolicyError(
                "Scores are what goes into the model's final softmax, and the session does not show that. "
                "Give the .onnx file."
            )
        variant = copy.copy(self)
        variant.session, variant.output = start_session(found[0]), found[1]
        return variant

    def evaluate_masked(self, observations: Observations, allowed: Mask | None) -> Output:
        if allowed is None or self.mask is None or self.layout is None:
            return self.evaluate(observations)
        parts = observations if isinstance(observations, dict) else {"": observations}
        inlets = tuple(replace(inlet, key=inlet.key or "") for inlet in self.layout.inlets[: len(self.ports)])
        masked = copy.copy(self)
        masked.layout = _with_mask(replace(self.layout, inlets=inlets), self.mask)
        return masked.evaluate(parts | {_MASK: allowed & np.asarray(parts.get(_MASK, True), bool)})

    def run(self, layout: InputLayout, inputs: list[Array], states: list[Array]) -> list[Array]:
        """`inputs` fill the `ports`, and then the mask. A missing mask is all ones, and an unused input is zeros."""
        named = dict(zip([*self.pairs, *(port.name for port in self.ports), _MASK], states + inputs, strict=False))
        rows = len(inputs[0]) if layout.rows != 0 else 1
        for port in self.declared:
            if port.name not in named:
                batch_axis = port.shape.index(None) if self.pairs and None in port.shape else 0
                shape = [size or (rows if axis == batch_axis else 1) for axis, size in enumerate(port.shape)]
                named[port.name] = np.full(shape, port.name == _MASK, port.dtype)
        return list(map(np.asarray, self.session.run([self.output, *self.pairs.values()], named)))

    def read(self, layout: InputLayout, start: list[Tensor], place: int) -> Tensor:
        from stache_verify.network.readers.onnx_graph import read_graph

        if len(layout.inlets) > len(self.ports):
            raise Unreadable("its mask is part of its observation")
        inputs: dict[str, Any] = dict(zip([*(port.name for port in self.ports), *self.pairs], start, strict=True))
        if self.mask is not None:
            inputs[_MASK] = np.ones((1, self.mask.shape[1] or 1), self.mask.dtype)
        if self.pairs:
            return read_graph(self.model, inputs, [self.output, *self.pairs.values()][place])
        if self._last_read is None or self._last_read[0] != layout:
            self._last_read = layout, read_graph(self.model, inputs, self.output)
        return self._last_read[1]

    def _open(self, model: bytes) -> None:
        self.session = self._start(model)
        self.model = model

    def _start(self, model: bytes) -> Any:
        try:
            return start_session(model)
        except Exception as error:  # onnxruntime's errors have no common root
            raise PolicyError(f"onnxruntime cannot run {self.label}: {error!s:.400}. Export it again.") from None

    def _port(self, declared: Any) -> Port:
        dtype = _TYPES.get(declared.type.removeprefix("tensor(").removesuffix(")"))
        if dtype is None:
            raise PolicyError(f"{self.label} takes a {declared.type}, not numbers. Call it from a Python function.")
        return Port(declared.name, tuple(n if isinstance(n, int) and n > 0 else None for n in declared.shape), dtype)


def _is_mask(port: Port) -> bool:
    return port.name == _MASK and len(port.shape) == 2 and port.shape[1] is not None


def _with_mask(layout: InputLayout, mask: Port) -> InputLayout:
    return replace(layout, inlets=(*layout.inlets, Inlet(_MASK, (mask.shape[1] or 1,), mask.dtype)))


class SessionPolicy(OnnxPolicy):
    """A policy that is queried through the user's own onnxruntime session.

    Session options can change the rounding, and the hash does not cover them. So a session with options is not
    `pinned`, and cannot be sent to a worker.
    """

    def __init__(
        self,
        session: Any,
        model: bytes,
        label: str,
        output: str | int | None,
        memory: Pairs | None,
        runs_its_model: bool,
    ) -> None:
        self.session, self._whole, self.runs_its_model = session, model, runs_its_model
        self.pinned = self._portable = runs_its_model and not _has_options(session)
        super().__init__(model, label, output, memory)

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
        """Keep the user's session. Record the whole model, so that a worker's session has the same inputs."""
        self.model = self._whole
