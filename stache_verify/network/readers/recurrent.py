"""LSTM, GRU and plain recurrent cells, written out as affine steps, activations and products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.operations import Relu, Sigmoid, Tanh
from stache_verify.network.readers.branches import Value, add, concatenate, multiply, subtract
from stache_verify.network.readers.tensor import Tensor

_GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
# For each ONNX operator and its activations: the kind of cell, and where ONNX keeps each of torch's gates.
_ONNX_CELLS = {
    ("LSTM", "sigmoid", "tanh", "tanh"): ("lstm", [0, 2, 3, 1]),
    ("GRU", "sigmoid", "tanh"): ("gru", [1, 0, 2]),
    ("RNN", "tanh"): ("tanh", [0]),
    ("RNN", "relu"): ("relu", [0]),
}
# The recurrent ONNX operators, with their default activations.
ONNX_RECURRENT = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


@dataclass(frozen=True, eq=False)
class Cell:
    """One recurrent layer. Its gates are stacked in torch's order: i, f, g, o for an LSTM, and r, z, n for a GRU."""

    kind: str  # "lstm" or "gru", or else the activation of a plain cell: "tanh" or "relu"
    weight: Array
    recurrent_weight: Array
    bias: Array | None = None
    recurrent_bias: Array | None = None
    projection: Array | None = None  # an LSTM's optional matrix that projects its hidden state (torch's `proj_size`)
    resets_first: bool = False  # whether a GRU's reset gate comes before the recurrent weight, as is ONNX's default

    def step(self, x: Value, state: Sequence[Value]) -> list[Tensor]:
        """The next state: the hidden state, which is also the output, and then an LSTM's cell state."""
        hidden = state[0]
        both = _with_one(x, hidden)
        if self.kind == "lstm":
            let_in, forget, let_out = (self._gate(gate, both).activate(Sigmoid()) for gate in (0, 1, 3))
            cell = add(multiply(forget, state[1]), multiply(let_in, self._gate(2, both).activate(Tanh())))
            output = multiply(let_out, cell.activate(Tanh()))
            return [output if self.projection is None else output.linear(self.projection, None), cell]
        if self.kind == "gru":
            reset, update = (self._gate(gate, both).activate(Sigmoid()) for gate in (0, 1))
            new = self._candidate(x, hidden, reset).activate(Tanh())
            # A runtime may instead compute (1 - update) * new + update * hidden. This form's error bound covers both.
            return [add(new, multiply(update, subtract(hidden, new)))]
        return [self._gate(0, both).activate(Tanh() if self.kind == "tanh" else Relu())]

    def along(self, sequence: Value, state: Sequence[Value]) -> tuple[Tensor, list[Tensor]]:
        """The outputs for a sequence, whose first axis is time, and the state after it."""
        states = [state := self.step(entry(sequence, time), state) for time in range(sequence.shape[0])]
        return stacked([hidden for hidden, *_ in states]), states[-1]

    def _parts(self, gate: int) -> list[Array]:
        """One gate's rows of the two weights and of the two biases."""
        biases = (np.zeros(len(self.weight)) if bias is None else bias for bias in (self.bias, self.recurrent_bias))
        return [np.split(part, _GATES[self.kind])[gate] for part in (self.weight, self.recurrent_weight, *biases)]

    def _gate(self, gate: int, both: Tensor) -> Tensor:
        """A gate's value before its activation. `both` is the input, the hidden state and a 1, joined.

        It is one sum in which each bias is a term of its own, so that its error bound holds in any order of adding.
        """
        weight, recurrent_weight, bias, recurrent_bias = self._parts(gate)
        return both.linear(np.column_stack((weight, recurrent_weight, recurrent_bias)), bias)

    def _candidate(self, x: Value, hidden: Value, reset: Tensor) -> Tensor:
        """What goes into the tanh of a GRU."""
        if self.resets_first:
            return self._gate(2, _with_one(x, multiply(reset, hidden)))
        weight, recurrent_weight, bias, recurrent_bias = self._parts(2)
        recalled = _with_one(x, hidden).linear(np.column_stack((0 * weight, recurrent_weight, recurrent_bias)), None)
        terms = concatenate([x, multiply(reset, recalled)], -1)
        return terms.linear(np.hstack((weight, np.eye(len(weight)))), bias)


def _with_one(x: Value, hidden: Value) -> Tensor:
    return concatenate([x, hidden, np.ones((*x.shape[:-1], 1), np.float32)], -1)


def _moved(value: Value, change: Callable[[Array], Array]) -> Any:
    return value.rearrange(change) if isinstance(value, Tensor) else change(value)


def entry(value: Value, place: int) -> Any:
    """`value[place]`"""
    return _moved(value, lambda array: array[place])


def stacked(values: Sequence[Value]) -> Tensor:
    return concatenate([_moved(value, lambda array: array[None]) for value in values], 0)


def through_layers(cells: Sequence[Cell], sequence: Value, state: Sequence[Value], batch_first: bool) -> list[Tensor]:
    """As torch's LSTM, GRU and RNN: the last layer's outputs, then each part of the state for all layers."""

    def turned(value: Value) -> Any:
        return _moved(value, lambda array: array.swapaxes(0, 1)) if batch_first else value

    sequence, after = turned(sequence), []
    for layer, cell in enumerate(cells):
        sequence, own = cell.along(sequence, [entry(part, layer) for part in state])
        after.append(own)
    return [turned(sequence), *map(stacked, zip(*after, strict=True))]


def read_onnx_layer(operator: str, call: Any) -> list[Tensor]:
    """The outputs of ONNX's LSTM, GRU or RNN. `call` is its `OnnxCall`."""
    usual, sequence = ONNX_RECURRENT[operator], call.inputs[0]
    activations = [name.decode().lower() for name in call.setting("activations", [])][: len(usual)] or usual
    lengths, peepholes = call.constant(4), call.constant(7)
    unusual = {
        "other activations than the usual": (operator, *activations) not in _ONNX_CELLS,
        "a direction other than forward": call.setting("direction", "forward") != "forward",
        "sequences of several lengths": lengths is not None and (lengths != sequence.shape[0]).any(),
        "peepholes": peepholes is not None and peepholes.any(),
        "the setting clip": "clip" in call.attributes,
        **{f"the setting {name}": call.setting(name, 0) for name in ("input_forget", "layout")},
    }
    for feature, found in unusual.items():
        if found:
            raise Unreadable(f"its {operator} has {feature}")
    kind, order = _ONNX_CELLS[operator, *activations]
    biases = () if call.constant(3) is None else np.split(call.constant(3)[0], 2)
    stored = (call.constant(1)[0], call.constant(2)[0], *biases)
    parts: list[Any] = [part.reshape(len(order), -1, *part.shape[1:])[order].reshape(part.shape) for part in stored]
    cell = replace(Cell(kind, *parts), resets_first=not call.setting("linear_before_reset", 0))
    zeros = np.zeros((1, sequence.shape[1], cell.recurrent_weight.shape[1]), np.float32)
    state = [zeros if call.value(place) is None else call.value(place) for place in (5, 6)[: 1 + (kind == "lstm")]]
    outputs, *after = through_layers([cell], sequence, state, batch_first=False)
    return [outputs.rearrange(lambda array: array[:, None]), *after]
