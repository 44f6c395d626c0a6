"""An ONNX model as a policy. `onnx` is slow to import, and a worker only runs the model, so it is imported late."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers.onnx_session import start_session
from stache_verify.network.readers.source import ObservationPart
from stache_verify.network.readers.tensor import Tensor
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.graph_policy import GraphPolicy, output_and_memory
from stache_verify.policies.formats.memory_ports import Pairs
from stache_verify.policies.formats.ports import InputLayout, Port
from stache_verify.policies.policy import Output, Policy
from stache_verify.runtime.errors import PolicyError, choices
from stache_verify.space.actions import Actions, Controls
from stache_verify.space.observation import Observations, ObservationSpec
from stache_verify.space.space import Space

_TYPES = {"float": "float32", "double": "float64"} | {
    name: name for name in ("float16", "bool", "uint8", "int8", "uint16", "int16", "int32", "int64")
}
_MASK = "action_masks"  # the input by which Unity ML-Agents allows an action (1) or bars it (0)
_NO_MASK = f"The model's input {_MASK} is all ones: every action is allowed."


class OnnxPolicy(GraphPolicy):
    """`ports` are the inputs that the observation must fill. `run` fills the session's other inputs."""

    kind = "ONNX model"
    session: Any
    model: bytes  # the serialised model that the session runs
    runs_its_model = True  # False for a user's session whose options, providers or code may change what it computes
    _last_read: tuple[InputLayout, Tensor] | None = None  # cached, as `bind` mostly reads the same layout again

    def __init__(self, model: bytes, label: str, output: str | int | None, memory: Pairs | None) -> None:
        """`model` comes from `self_contained`, and `label` names it in messages."""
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
        if "session" not in vars(self):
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
        vars(self).update(state, session=start_session(state["model"]))

    def __copy__(self) -> "OnnxPolicy":
        """A copy in this process shares the session."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def returning(self, tensor: str) -> "OnnxPolicy":
        """The same model with another output, which may be any tensor that one of its nodes computes."""
        from stache_verify.policies.formats.onnx.parts import OnnxModel

        model = OnnxModel(self.model)
        if tensor not in (known := model.computed):
            raise PolicyError(f"{self.label} computes no tensor named {tensor[:80]!r}. {choices(tensor, known)}")
        return OnnxPolicy(model.with_output(tensor), self.label, tensor, {})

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
        from stache_verify.policies.formats.onnx.parts import OnnxModel

        model = None if isinstance(self.action, Controls) else OnnxModel(self.model)
        if model is None or (logits := model.logits(self.output)) is None:
            return super().before_softmax()
        if not self.runs_its_model:
            raise PolicyError(
                "Scores are what goes into the model's final softmax, and the session does not show that. "
                "Give the .onnx file."
            )
        return self.variant(session=start_session(model.with_output(logits)), output=logits)

    def evaluate(self, observations: Observations) -> Output:
        if self.allowed is None or self.mask is None or self.layout is None:
            return super().evaluate(observations)
        # Feed the allowed actions as one more part of a dict observation. A plain observation gets the key "".
        parts = observations if isinstance(observations, dict) else {"": observations}
        keyed = tuple(part._replace(key=part.key or "") for part in self.layout.parts[: len(self.ports)])
        masked = self.variant(layout=_with_mask(replace(self.layout, parts=keyed), self.mask), allowed=None)
        return masked.evaluate(parts | {_MASK: self.allowed & np.asarray(parts.get(_MASK, True), bool)})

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

        if len(layout.parts) > len(self.ports):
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
        try:
            self.session, self.model = start_session(model), model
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
    return replace(layout, parts=(*layout.parts, ObservationPart(_MASK, (mask.shape[1] or 1,), mask.dtype)))
