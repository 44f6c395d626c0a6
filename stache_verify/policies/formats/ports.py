"""What ONNX models and torch networks share: how observations are fed to them, and which output is the answer."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Array, Floats
from stache_verify.kernel.network.graph import Network, Unreadable
from stache_verify.network.readers.softmax import probabilities
from stache_verify.network.readers.source import GraphInput, ObservationPart
from stache_verify.network.readers.tensor import Tensor, observed
from stache_verify.network.remembered import network_to
from stache_verify.policies.answers import binary_network, read_answers, require_actions, with_masks
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.memory_ports import MemoryPorts, Pairs, Shape, Slot, needed_pairs, pair_up
from stache_verify.policies.formats.port_names import match_keys
from stache_verify.policies.formats.row_mixing import differs_in_a_batch
from stache_verify.policies.policy import LOWEST_ASSUMPTION, Output, Policy, raised_by_policy, wrong_input
from stache_verify.runtime.errors import PolicyError, choices
from stache_verify.space.actions import Actions, Controls, Heads, head_sizes
from stache_verify.space.observation import Observations, ObservationSpec, count
from stache_verify.space.space import Space

CHANNELS_MOVED = "The image's channels are moved first, as SB3 does, and nothing else is done to it outside the policy."
NOT_WHOLE = "it takes whole numbers, and the observations are not known to be whole"
MEANS = ":means"  # a suffix in --policy-output: take only the first half of that output

_MEANS_TAKEN = "The answer is the first half of the policy's output: its means, with no noise, squashing or clipping."
# The ways to fit an observation to an input, simplest first, as (add axes of length 1, the input has a batch axis).
_WAYS = ((False, True), (False, False), (True, True), (True, False))

_Stepped = tuple[Array, Floats | None]  # the chosen output, and the next memory


@dataclass(frozen=True)
class Port:
    """An input as a graph declares it. None stands for an axis of any size."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str

    def __str__(self) -> str:
        sizes = ", ".join("any" if size is None else str(size) for size in self.shape)
        return f"a {self.dtype} array of shape ({sizes})"


@dataclass(frozen=True)
class Inlet:
    """How an observation, or the part of it under `key`, becomes one input."""

    key: str | None
    shape: tuple[int, ...]
    dtype: str
    transposed: bool = False

    def array(self, observations: Any) -> Array:
        given = observations if self.key is None else observations[self.key]
        given = given.transpose(0, 3, 1, 2) if self.transposed else given
        with np.errstate(invalid="ignore"):
            array = given.astype(self.dtype, order="C")
        if array.dtype.kind != "f" and (array != given).any():
            raise PolicyError(
                f"The policy's input is {self.dtype}, which cannot hold the observed value {given[array != given][0]}. "
                "Make the domain's values whole numbers, or export the policy with a float input."
            )
        return array.reshape(len(array), *self.shape)


@dataclass(frozen=True)
class InputLayout:
    inlets: tuple[Inlet, ...]
    rows: int | None = None  # None for a batch of any size; else the fixed size, or 0 if there is no batch axis
    memory: MemoryPorts | None = None

    def start(self) -> list[Tensor]:
        """The symbolic inputs from which a reader builds the network's graph: the inlets, and then any memory."""
        parts = [ObservationPart(inlet.key, inlet.shape, inlet.dtype, inlet.transposed) for inlet in self.inlets]
        inputs = observed(parts, 1 if self.rows is None else self.rows)
        return inputs + (self.memory.start(inputs[0].source) if self.memory else [])


class NetworkPolicy(Policy):
    """A policy whose network we run and, where we can, also read into a graph for bounding."""

    layout: InputLayout | None = None
    action: Actions = None
    output_name = "0"  # of the chosen output, as --policy-output takes it
    gives_logits = False  # whether this is the variant that `before_softmax` gives
    only_means = False  # whether the output is means, then log deviations, and only the means count

    @abstractmethod
    def fit(self, spec: ObservationSpec) -> InputLayout | None:
        """How to feed such observations to the network; None if they do not fit."""

    @abstractmethod
    def run(self, layout: InputLayout, inputs: list[Array], states: list[Array]) -> list[Array]:
        """Run the network on a batch. Returns the chosen output, and then the next value of each slot of memory."""

    @abstractmethod
    def read(self, layout: InputLayout, start: list[Tensor], place: int) -> Tensor:
        """The array at this place in what `run` returns, as a symbolic function of `start`. Raises Unreadable."""

    def logits(self, layout: InputLayout, inputs: list[Array], states: list[Array]) -> Array | None:
        """What goes into the chosen output's final softmax; None if it has none, or if that cannot be seen."""
        return None

    def take_means(self) -> None:
        self.only_means, self.sha256 = True, digest(self.sha256, MEANS)
        self.assume(_MEANS_TAKEN)
        self.control_range = np.array([-1], np.float32), np.array([1], np.float32)  # RLlib's default range
        self.network, self.action_count = None, None  # both are set again by `bind`

    def before_softmax(self) -> Policy:
        if isinstance(self.action, Controls) or (self.network is not None and not self.network.softmax):
            return self
        variant = copy.copy(self)
        variant.gives_logits = True
        return variant

    def accepts(self, spec: ObservationSpec) -> bool:
        return self.fit(spec) is not None

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        bound = copy.copy(self)
        bound.layout, bound.action = self._require_fit(spec), action
        if (memory := bound.layout.memory) is not None:
            bound.first_memory, bound.sha256 = memory.first, digest(self.sha256, memory.slots)
            bound.assume(memory.assumption)
        if bound.layout.rows is None and differs_in_a_batch(partial(bound._trial, bound.layout), spec):
            bound.layout, bound.mixes_rows = replace(bound.layout, rows=1), True
        bound.rowwise = bound.layout.rows is not None
        if any(inlet.transposed for inlet in bound.layout.inlets):
            bound.assume(CHANNELS_MOVED)
        bound.read_network(bound.layout, spec)
        if bound.score_sign < 0:
            bound.assume(LOWEST_ASSUMPTION)
        if isinstance(action, Controls):
            bound.require_no_deviations(bound.control_count, action)
        require_actions(bound, action)
        return bound

    def require_no_deviations(self, outputs: int | None, controls: Controls) -> None:
        if outputs == 2 * len(controls.names) and not self.only_means:
            raise PolicyError(
                f"The policy gives {outputs:,} numbers, twice as many as the domain's controls "
                f"({', '.join(controls.names):.200}). If they are the means and then the log deviations, as RLlib "
                f"exports them, give --policy-output {self.output_name}{MEANS}. Otherwise correct `controls`."
            )

    def read_network(self, layout: InputLayout, spec: ObservationSpec | None = None) -> None:
        """Set `network`, or `unreadable` to why there is none. Without `spec`, the observations are not checked."""
        self.network, self.action_count, self.head_sizes = None, None, head_sizes(self.action)
        self.control_count = len(self.action.names) if isinstance(self.action, Controls) else None
        try:
            tensor = self.read(layout, layout.start(), 0)
            if self.only_means:
                tensor = tensor.picked(_means(tensor.entries))
            if isinstance(self.action, Controls) and tensor.softmax and not tensor.chosen:
                tensor = probabilities(tensor)
            network = self._as_declared(tensor.network(), tensor)
            if spec is not None and not _is_whole(spec, tensor.source):
                raise Unreadable(NOT_WHOLE)
        except Unreadable as reason:
            self.unreadable = str(reason)
            return
        self.network, self.score_sign = network, -1 if tensor.negated else 1
        if isinstance(self.action, Controls):
            self.control_count = network.width
        else:
            self.action_count = self.action.size if isinstance(self.action, Heads) else network.width

    def memory_networks(self) -> list[Network]:
        if self.layout is None or self.layout.memory is None:
            return super().memory_networks()
        start, places = self.layout.start(), range(1, 1 + len(self.layout.memory.slots))
        return [network_to(self.read(self.layout, start, place)) for place in places]

    def _as_declared(self, network: Network, output: Tensor) -> Network:
        """The network with its outputs as `evaluate` gives them: as scores, heads or controls, as the domain says."""
        if not output.is_row and not isinstance(self.action, Controls):
            raise Unreadable("its output is not a row of numbers")
        if not isinstance(self.action, Controls | Heads):
            if network.width < 2:
                raise Unreadable("its output is not a row of scores")
            return network
        if output.chosen or network.softmax:
            raise Unreadable("it takes one softmax or maximum of all its outputs")
        if isinstance(self.action, Controls) or network.width == sum(self.head_sizes):
            return network
        if self.head_sizes != (2,) * network.width:
            raise Unreadable("its output is not the scores of its heads")
        return binary_network(network)

    def evaluate(self, observations: Observations) -> Output:
        layout = self.layout or self._require_fit(_spec_of(observations))
        answers, memory = self._step(layout, observations, self.memory_for(observations) if layout.memory else None)
        if isinstance(self.action, Controls) and answers.ndim > 1 and len(answers) == count(observations) > 0:
            answers = answers.reshape(len(answers), -1)  # flatten a matrix of controls, row by row
            self.require_no_deviations(answers.shape[1], self.action)
        single = answers.dtype.kind == "f" and answers.size == count(observations)
        if single and not isinstance(self.action, Controls | Heads):
            raise PolicyError(
                "The policy's output is a single real number. If that is a continuous action, name it in the domain: "
                "controls = ['torque']. Otherwise choose the action or the scores with --policy-output."
            )
        output = read_answers(answers, count(observations), self.action)
        return output if memory is None else replace(output, memory=memory)

    def answers(self, layout: InputLayout, observations: Observations) -> Array:
        """The chosen output at the first step of an episode."""
        return self._step(layout, observations, _first_memory(layout, observations))[0]

    def _trial(self, layout: InputLayout, observations: Observations) -> Array:
        """The chosen output, to test batches with. With memory it is of the second step, where memories differ."""
        answers, memory = self._step(layout, observations, _first_memory(layout, observations))
        return answers if memory is None else self._step(layout, observations, memory)[0]

    def _step(self, layout: InputLayout, observations: Observations, memory: Floats | None) -> _Stepped:
        inputs = [inlet.array(observations) for inlet in layout.inlets]
        try:
            if layout.rows is None:
                return self._run(layout, inputs, memory)
            steps = [self._one(layout, inputs, memory, row) for row in range(count(observations))]
            kept = [row for _, row in steps if row is not None]
            return with_masks([answer for answer, _ in steps]), np.vstack(kept) if kept else None
        except PolicyError:
            raise
        except Exception as error:
            raise raised_by_policy(error) from error

    def _run(self, layout: InputLayout, inputs: list[Array], memory: Floats | None) -> _Stepped:
        states = [] if layout.memory is None or memory is None else layout.memory.split(memory)
        if self.gives_logits and (logits := self.logits(layout, inputs, states)) is not None:
            return logits, None
        answers, *states = self.run(layout, inputs, states)
        if layout.memory is not None and memory is not None:
            memory = layout.memory.joined(states, len(memory))
        answers = _means(answers) if self.only_means else answers
        if self.gives_logits and self.network is not None and answers.dtype.kind == "f":
            raise PolicyError(
                "Scores are what goes into the policy's final softmax, and its runtime does not show that. "
                "Give the policy without the softmax."
            )
        return answers, memory

    def _one(self, layout: InputLayout, inputs: list[Array], memory: Floats | None, row: int) -> _Stepped:
        """The step of one row alone. An input with a fixed batch size is filled with copies of the row."""
        memory = None if memory is None else memory[row : row + 1]
        if not layout.rows:
            return self._run(layout, [array[row, ...] for array in inputs], memory)
        copies = [array[row : row + 1].repeat(layout.rows, axis=0) for array in inputs]
        answer, memory = self._run(layout, copies, memory)
        return answer[0] if answer.shape[:1] == (layout.rows,) else answer, memory

    def _require_fit(self, spec: ObservationSpec) -> InputLayout:
        layout = self.fit(spec)
        if layout is None:
            raise wrong_input(self, spec)
        return layout


class GraphPolicy(NetworkPolicy):
    """A network that declares its inputs. The observation fills the `ports`, and need not fill the `spare` ones."""

    # If its memory was only guessed: the same network with every input taken for a part of the observation.
    without_memory: "GraphPolicy | None" = None

    def __init__(self, ports: Sequence[Port], spare: Collection[str], pairs: Pairs) -> None:
        """The ports that `pairs` names are the memory."""
        slots = [Slot(port.name, pairs[port.name], port.shape, port.dtype) for port in ports if port.name in pairs]
        self.memory_ports = MemoryPorts.of_zeros(slots) if slots else None
        self.ports = ports = tuple(port for port in ports if port.name not in pairs)
        self.spare, self.pairs = frozenset(spare), {slot.name: slot.output for slot in slots}
        if not ports:
            raise PolicyError("The policy's output depends only on its memory. Correct --memory or --policy-output.")
        self.takes = str(ports[0]) if len(ports) == 1 else "a dict of " + ", ".join(f"{p.name} ({p})" for p in ports)
        if pairs:
            self.takes += f", besides the inputs that were taken for its memory ({', '.join(pairs)}; see --memory)"
        elif len(ports) > 1:
            self.takes += "; if one of those is its memory, pair it with an output, as in --memory h_in=h_out"
        first = ports[0]
        self.unreadable = "its input has no fixed shape" if len(ports) == 1 else "it has several inputs"
        if len(ports) == 1 and first.shape and None not in first.shape[1:]:
            own = tuple(size or 1 for size in first.shape[1:])
            self.read_network(InputLayout((Inlet(None, own, first.dtype),), first.shape[0], self.memory_ports))
        is_index = self.network is not None and self.network.order is None and len(self.network.one_hot) == 1
        self.one_hot = self.network.one_hot if self.network and is_index else ()

    def fit(self, spec: ObservationSpec) -> InputLayout | None:
        parts: dict[Any, ObservationSpec] = dict(spec.parts) or {None: spec}
        keys = self._keys(parts)
        if keys is None:
            return None
        if self.one_hot and not (
            spec.count == self.one_hot[0] or (spec.shape == (1,) and len(self.ports[0].shape) == 2)
        ):
            return None
        for padded, batched in _WAYS:
            inlets = [_inlet(p, key, parts[key], padded, batched) for p, key in zip(self.ports, keys, strict=True)]
            sizes = {port.shape[0] for port in self.ports if port.shape} - {None} if batched else {0}
            if None not in inlets and len(sizes) <= 1:
                rows = sizes.pop() if sizes else 1 if self.mixes_rows or not self._memory_takes_batches() else None
                return InputLayout(tuple(filter(None, inlets)), rows, self.memory_ports)
        return None

    def _memory_takes_batches(self) -> bool:
        """True without memory. An observation with a second axis of any size may have time first, and not the batch."""
        if self.memory_ports is None:
            return True
        return self.memory_ports.takes_batches and all(None not in port.shape[1:] for port in self.ports)

    def accepts(self, spec: ObservationSpec) -> bool:
        return (self.without_memory is not None and self.without_memory.accepts(spec)) or super().accepts(spec)

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        if self.without_memory is not None and self.without_memory.accepts(spec):
            return self.without_memory.bind(space, action, spec)
        bound = super().bind(space, action, spec)
        pairs = zip(self.ports, self._require_fit(spec).inlets, strict=False)
        if renamed := [f"{inlet.key} as {port.name}" for port, inlet in pairs if inlet.key not in (None, port.name)]:
            bound.assume(f"The policy gets the observation's {', '.join(renamed)}.")
        return bound

    def _keys(self, parts: dict[Any, ObservationSpec]) -> Sequence[str | None] | None:
        """The observation's key for each port, or None if they do not match. An exporter may drop unused parts."""
        ports = {port.name: port for port in self.ports}
        keys = [key for key in parts if key not in self.spare]
        if len(ports) == 1 and len(keys) > 1:
            return None  # or an input named "image" would fit two encodings: a dict with that key, and the image alone
        if self.memory_ports is not None and len(keys) > len(ports):
            return None  # a part that is left over may belong to an input that was taken for memory
        if None in parts:
            return [None] if len(ports) == 1 else None

        def fits(name: str, key: str) -> bool:
            return any(_inlet(ports[name], key, parts[key], *way) for way in _WAYS)

        return match_keys(list(ports), keys, fits)


def _first_memory(layout: InputLayout, observations: Observations) -> Floats | None:
    return np.tile(layout.memory.first, (count(observations), 1)) if layout.memory else None


def _inlet(port: Port, key: str | None, spec: ObservationSpec, padded: bool, batched: bool) -> Inlet | None:
    """How to feed such observations to the port, in one of the `_WAYS`; None if they do not fit in that way."""
    if spec.kind == "dict" or (batched and not port.shape):
        return None
    wanted = port.shape[batched:]
    if spec.kind == "index":
        # A float input of several numbers is one observation without a batch axis, not a fixed batch of indices.
        whole = not port.dtype.startswith("float")
        fits = (wanted == () and (whole or port.shape in ((), (1,), (None,)))) or (wanted == (1,) and whole)
        return Inlet(key, (1,) * len(wanted), port.dtype) if fits else None
    for shape, transposed in layouts(spec):
        if len(shape) == len(wanted) and all(size in (None, given) for size, given in zip(wanted, shape, strict=True)):
            return Inlet(key, shape, port.dtype, transposed)
    filled = tuple(size or 1 for size in wanted)
    if padded and len(filled) > len(spec.shape) and [n for n in filled if n > 1] == [n for n in spec.shape if n > 1]:
        return Inlet(key, filled, port.dtype)
    return None


def layouts(spec: ObservationSpec) -> list[tuple[tuple[int, ...], bool]]:
    """The shapes in which an observation may be fed, and whether each is transposed: an image has a second one."""
    image = len(spec.shape) == 3 and spec.dtype == "uint8"
    return [(spec.shape, False)] + ([((spec.shape[2], *spec.shape[:2]), True)] if image else [])


def _means(outputs: Array) -> Array:
    if not outputs.ndim or outputs.shape[-1] % 2:
        raise PolicyError(
            f"The policy's output is not an even number of values, so it is not means and then log deviations. "
            f"Leave {MEANS} out of --policy-output."
        )
    return outputs[..., : outputs.shape[-1] // 2]


def _is_whole(spec: ObservationSpec, source: GraphInput) -> bool:
    """Whether the observations are whole numbers, within the ranges assumed, wherever the graph relies on that."""
    if not source.whole:
        return True
    given = dict(spec.parts)
    low, high = np.vstack([_whole_ranges(part) for part in [given[key] for key in source.keys] or [spec]]).T
    return all((least <= low[at]).all() and (high[at] <= most).all() for at, least, most in source.whole)


def _whole_ranges(spec: ObservationSpec) -> Array:
    """For each entry, its least and its greatest value; infinite unless it is known to be whole."""
    if spec.kind == "index":
        return np.array([[0, spec.count - 1]])
    unknown = (0, 255) if spec.dtype == "uint8" else (-np.inf, np.inf)
    return np.broadcast_to(np.array(spec.whole or unknown, float), (math.prod(spec.shape), 2))


def _spec_of(observations: Observations) -> ObservationSpec:
    if isinstance(observations, dict):
        return ObservationSpec("dict", parts=tuple((key, _spec_of(part)) for key, part in observations.items()))
    return ObservationSpec("array", observations.shape[1:], observations.dtype.name)


def output_and_memory(
    inputs: Mapping[str, Shape],
    outputs: Mapping[str, Shape | None],
    choice: str | int | None,
    given: Pairs | None,
    inputs_of: Callable[[list[str]], Collection[str]],
    notes: Sequence[str] = (),
) -> tuple[str, Pairs]:
    """The output that gives the action, and the memory on which it depends.

    No `choice` is needed if all other outputs are memory. `inputs_of` gives the inputs on which some outputs depend.
    """
    names = [*outputs]
    chosen = None if choice is None else names[choose_output(names, choice, notes)]
    pairs = pair_up(inputs, outputs, given, min(len(inputs), len(outputs)) - 1, chosen)
    left = [chosen] if chosen else [name for name in names if name not in pairs.values()] or names
    pairs = needed_pairs(pairs, left[0], inputs_of) if len(left) == 1 else {}
    return left[0] if pairs else names[choose_output(names, choice, notes)], pairs


def choose_output(names: Sequence[str], choice: str | int | None, notes: Sequence[str] = ()) -> int:
    """The position of the output that the user chose, by name or else by position."""
    if choice is None and len(names) == 1:
        return 0
    if isinstance(choice, str) and choice in names:
        return list(names).index(choice)
    if str(choice).isdecimal() and len(str(choice)) < 9 and int(str(choice)) < len(names):
        return int(str(choice))
    listed = "; ".join(f"{i}: {name!r}" + (f" ({notes[i]})" if notes else "") for i, name in enumerate(names))
    if choice is None:
        raise PolicyError(
            f"The policy has {len(names)} outputs: {listed}. "
            "Choose the action or the scores with --policy-output, by name or position."
        )
    raise PolicyError(f"The policy has no output {choice!r}; it has {listed}. {choices(str(choice), names)}")
