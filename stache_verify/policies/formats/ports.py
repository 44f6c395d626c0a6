"""What ONNX models and torch networks share: how observations are fed to them, and which output is the answer."""

import math
from abc import abstractmethod
from collections.abc import Sequence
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
from stache_verify.policies.formats.memory_ports import MemoryPorts, Shape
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

_Stepped = tuple[Array, Floats | None]  # the chosen output, and the next memory


@dataclass(frozen=True)
class Port:
    """An input as a graph declares it.

    Its `repr` is part of a torch export's hash, so the class and its fields keep their names.
    """

    name: str
    shape: Shape
    dtype: str

    def __str__(self) -> str:
        sizes = ", ".join("any" if size is None else str(size) for size in self.shape)
        return f"a {self.dtype} array of shape ({sizes})"


@dataclass(frozen=True)
class InputLayout:
    """How observations are fed to a network: each of the `parts` becomes one input."""

    parts: tuple[ObservationPart, ...]
    rows: int | None = None  # None for a batch of any size; else the fixed size, or 0 if there is no batch axis
    memory: MemoryPorts | None = None

    def arrays(self, observations: Observations) -> list[Array]:
        """The inputs for a batch, apart from the memory."""
        return [_as_input(part, observations) for part in self.parts]

    def start(self) -> list[Tensor]:
        """The symbolic inputs from which a reader builds the network's graph: the parts, and then any memory."""
        inputs = observed(self.parts, 1 if self.rows is None else self.rows)
        return inputs + (self.memory.start(inputs[0].source) if self.memory else [])


def _as_input(part: ObservationPart, observations: Any) -> Array:
    given = observations if part.key is None else observations[part.key]
    given = given.transpose(0, 3, 1, 2) if part.transposed else given
    with np.errstate(invalid="ignore"):
        array = given.astype(part.dtype, order="C")
    if array.dtype.kind != "f" and (array != given).any():
        raise PolicyError(
            f"The policy's input is {part.dtype}, which cannot hold the observed value {given[array != given][0]}. "
            "Make the domain's values whole numbers, or export the policy with a float input."
        )
    return array.reshape(len(array), *part.shape)


class NetworkPolicy(Policy):
    """A policy whose network we run and, where we can, also read into a graph for bounding."""

    layout: InputLayout | None = None
    action: Actions = None
    output_name = "0"  # the name of the chosen output, as --policy-output takes it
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
        """Entry `place` of the list that `run` returns, as a symbolic function of `start`. Raises Unreadable."""

    def logits(self, layout: InputLayout, inputs: list[Array], states: list[Array]) -> Array | None:
        """What goes into the chosen output's final softmax; None if it has none, or if that cannot be seen."""
        return None

    def take_means(self) -> None:
        """Answer with the first half of the output only, for `--policy-output NAME:means`."""
        self.only_means, self.sha256 = True, digest(self.sha256, MEANS)
        self.assume(_MEANS_TAKEN)
        self.control_range = np.array([-1], np.float32), np.array([1], np.float32)  # RLlib's default range
        self.network, self.action_count = None, None  # both are set again by `bind`

    def before_softmax(self) -> Policy:
        if isinstance(self.action, Controls) or (self.network is not None and not self.network.softmax):
            return self
        return self.variant(gives_logits=True)

    def accepts(self, spec: ObservationSpec) -> bool:
        return self.fit(spec) is not None

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        layout = self._require_fit(spec)
        bound = self.variant(action=action)
        if (memory := layout.memory) is not None:
            bound.first_memory, bound.sha256 = memory.first, digest(self.sha256, memory.slots)
            bound.assume(memory.assumption)
        if layout.rows is None and differs_in_a_batch(partial(bound._trial, layout), spec):
            layout, bound.mixes_rows = replace(layout, rows=1), True
        bound.layout, bound.rowwise = layout, layout.rows is not None
        if any(part.transposed for part in layout.parts):
            bound.assume(CHANNELS_MOVED)
        bound.read_network(layout, spec)
        if bound.score_sign < 0:
            bound.assume(LOWEST_ASSUMPTION)
        if isinstance(action, Controls):
            bound._require_no_deviations(bound.control_count, action)
        require_actions(bound, action)
        return bound

    def _require_no_deviations(self, outputs: int | None, controls: Controls) -> None:
        """Raise PolicyError if the output looks like the controls' means followed by their log deviations."""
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
            self._require_no_deviations(answers.shape[1], self.action)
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
        return self._first_step(layout, observations)[0]

    def _trial(self, layout: InputLayout, observations: Observations) -> Array:
        """The output that `differs_in_a_batch` compares. With memory it is the second step's, when memories differ."""
        answers, memory = self._first_step(layout, observations)
        return answers if memory is None else self._step(layout, observations, memory)[0]

    def _first_step(self, layout: InputLayout, observations: Observations) -> _Stepped:
        memory = np.tile(layout.memory.first, (count(observations), 1)) if layout.memory else None
        return self._step(layout, observations, memory)

    def _step(self, layout: InputLayout, observations: Observations, memory: Floats | None) -> _Stepped:
        inputs = layout.arrays(observations)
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


def layouts(spec: ObservationSpec) -> list[tuple[tuple[int, ...], bool]]:
    """Each (shape, transposed) in which an observation may be fed: as it is and, for an image, channels first."""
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
