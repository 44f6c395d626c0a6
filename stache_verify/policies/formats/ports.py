"""What ONNX models and torch networks share: how observations are fed to them, and which output is the answer."""

import copy
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stache_verify.network.graph import Network, Unreadable
from stache_verify.network.readers.tensor import Tensor
from stache_verify.policies.answers import binary_network, read_answers, require_actions, with_masks
from stache_verify.policies.formats.port_names import match_keys
from stache_verify.policies.policy import Output, Policy
from stache_verify.runtime.errors import PolicyError, choices
from stache_verify.space.actions import Actions, Controls, Heads, head_sizes
from stache_verify.space.arrays import Array
from stache_verify.space.observation import Observations, ObservationSpec, count
from stache_verify.space.space import Space

CHANNELS_MOVED = "The image's channels are moved first, as SB3 does, and nothing else is done to it outside the policy."
NOT_WHOLE = "it takes whole numbers, and the observations are not known to be whole"

_MEMORIES = ("recurrent_in", "state_ins")  # as Unity ML-Agents, Godot RL and RLlib name them
# How an observation may fit an input, the plainest first: (with more axes of length 1, under a batch axis).
_WAYS = ((False, True), (False, False), (True, True), (True, False))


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

    def start(self) -> Tensor:
        """The input, from which to read the network."""
        inlet = self.inlets[0]
        if inlet.key is not None:
            raise Unreadable("its observation is a dict")
        if inlet.dtype in ("float16", "bool"):
            raise Unreadable(f"its input is {inlet.dtype}")
        shape, whole = inlet.shape if self.rows == 0 else (1, *inlet.shape), not inlet.dtype.startswith("float")
        return Tensor(shape, dtype=inlet.dtype, rows=self.rows or 1, needs_whole=whole)


class NetworkPolicy(Policy):
    layout: InputLayout | None = None
    action: Actions = None

    @abstractmethod
    def fit(self, spec: ObservationSpec) -> InputLayout | None:
        """None if such observations do not fit."""

    @abstractmethod
    def run(self, layout: InputLayout, inputs: list[Array]) -> Array:
        """The chosen output."""

    @abstractmethod
    def read(self, layout: InputLayout) -> Tensor:
        """The chosen output as a function of the input. Raises Unreadable."""

    def accepts(self, spec: ObservationSpec) -> bool:
        return self.fit(spec) is not None

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        bound = copy.copy(self)
        bound.layout, bound.action = self._require_fit(spec), action
        bound.rowwise = bound.layout.rows is not None
        if any(inlet.transposed for inlet in bound.layout.inlets):
            bound.assumptions = tuple(dict.fromkeys((*self.assumptions, CHANNELS_MOVED)))
        bound.read_network(bound.layout, spec)
        require_actions(bound, action)
        return bound

    def read_network(self, layout: InputLayout, spec: ObservationSpec | None = None) -> None:
        """Without `spec`, for observations in the policy's own layout."""
        self.network, self.action_count, self.head_sizes = None, None, head_sizes(self.action)
        try:
            tensor = self.read(layout)
            network = self._as_declared(tensor.network(), tensor.chosen)
            if spec is not None and tensor.needs_whole and not _is_whole(spec, layout.inlets[0].dtype, tensor.one_hot):
                raise Unreadable(NOT_WHOLE)
        except Unreadable as reason:
            self.unreadable = str(reason)
            return
        if layout.inlets[0].transposed:
            network = replace(network, order=channels_first(layout.inlets[0].shape))
        self.network = network
        if isinstance(self.action, Controls):
            self.control_count = network.width
        else:
            self.action_count = self.action.size if isinstance(self.action, Heads) else network.width

    def _as_declared(self, network: Network, chosen: bool) -> Network:
        """The network of the scores or controls that `evaluate` gives. Only the domain says which its outputs are."""
        if not isinstance(self.action, Controls | Heads):
            if network.width < 2:
                raise Unreadable("its output is not a row of scores")
            return network
        if chosen or network.softmax:
            raise Unreadable("it takes one softmax or maximum of all its outputs")
        if isinstance(self.action, Controls) or network.width == sum(self.head_sizes):
            return network
        if self.head_sizes != (2,) * network.width:
            raise Unreadable("its output is not the scores of its heads")
        return binary_network(network)

    def evaluate(self, observations: Observations) -> Output:
        layout = self.layout or self._require_fit(_spec_of(observations))
        answers = self.answers(layout, observations)
        single = answers.dtype.kind == "f" and answers.size == count(observations)
        if single and not isinstance(self.action, Controls | Heads):
            raise PolicyError(
                "The policy's output is a single real number. If that is a continuous action, name it in the domain: "
                "controls = ['torque']. Otherwise choose the action or the scores with --policy-output."
            )
        return read_answers(answers, count(observations), self.action)

    def answers(self, layout: InputLayout, observations: Observations) -> Array:
        inputs = [inlet.array(observations) for inlet in layout.inlets]
        try:
            if layout.rows is None:
                return self.run(layout, inputs)
            return with_masks([self._one(layout, inputs, row) for row in range(count(observations))])
        except PolicyError:
            raise
        except Exception as error:
            raise PolicyError(
                f"The policy raised {type(error).__name__}: {error!s:.400}. Fix it, or give the domain it was made for."
            ) from error

    def _one(self, layout: InputLayout, inputs: list[Array], row: int) -> Array:
        """A fixed batch is filled with copies of the one row."""
        if not layout.rows:
            return self.run(layout, [array[row, ...] for array in inputs])
        answer = self.run(layout, [array[row : row + 1].repeat(layout.rows, axis=0) for array in inputs])
        return answer[0] if answer.shape[:1] == (layout.rows,) else answer

    def _require_fit(self, spec: ObservationSpec) -> InputLayout:
        layout = self.fit(spec)
        if layout is None:
            raise PolicyError(
                f"The policy's input is {self.takes}, but the observation is {spec}. Give its own domain."
            )
        return layout


class GraphPolicy(NetworkPolicy):
    """A network that declares its inputs. The observation fills the `ports`, and need not fill the `spare` ones."""

    def __init__(self, ports: Sequence[Port], spare: Collection[str] = ()) -> None:
        self.ports, self.spare = tuple(ports), frozenset(spare)
        self.takes = str(ports[0]) if len(ports) == 1 else "a dict of " + ", ".join(f"{p.name} ({p})" for p in ports)
        if memories := [port.name for port in ports if port.name in _MEMORIES]:
            self.takes += f"; it is recurrent, so the state would have to hold its memory {memories[0]} too"
        first = ports[0]
        self.unreadable = "its input has no fixed shape" if len(ports) == 1 else "it has several inputs"
        if len(ports) == 1 and first.shape and None not in first.shape[1:]:
            own = tuple(size or 1 for size in first.shape[1:])
            self.read_network(InputLayout((Inlet(None, own, first.dtype),), first.shape[0]))
        self.one_hot = self.network.one_hot if self.network else ()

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
                return InputLayout(tuple(filter(None, inlets)), sizes.pop() if sizes else None)
        return None

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        bound = super().bind(space, action, spec)
        pairs = zip(self.ports, self._require_fit(spec).inlets, strict=False)
        if renamed := [f"{inlet.key} as {port.name}" for port, inlet in pairs if inlet.key not in (None, port.name)]:
            fed = f"The policy gets the observation's {', '.join(renamed)}."
            bound.assumptions = tuple(dict.fromkeys((*bound.assumptions, fed)))
        return bound

    def _keys(self, parts: dict[Any, ObservationSpec]) -> Sequence[str | None] | None:
        """The part of the observation for each port. An exporter may drop the parts that the network does not use."""
        ports = {port.name: port for port in self.ports}
        keys = [key for key in parts if key not in self.spare]
        if len(ports) == 1 and len(keys) > 1:
            return None  # or one input named "image" would fit a domain's dict as well as its image
        if None in parts:
            return [None] if len(ports) == 1 else None

        def fits(name: str, key: str) -> bool:
            return any(_inlet(ports[name], key, parts[key], *way) for way in _WAYS)

        return match_keys(list(ports), keys, fits)


def _inlet(port: Port, key: str | None, spec: ObservationSpec, padded: bool, batched: bool) -> Inlet | None:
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


def channels_first(shape: tuple[int, ...]) -> Array:
    """Where each entry of a flat image of this shape lies in the same image with its channels last."""
    return np.arange(np.prod(shape)).reshape(*shape[1:], shape[0]).transpose(2, 0, 1).ravel()


def _is_whole(spec: ObservationSpec, dtype: str, one_hot: tuple[int, ...]) -> bool:
    """Whether every observation is whole numbers that pass unchanged through float32 and the input's own type."""
    ranges = ((0, spec.count - 1),) if spec.kind == "index" else spec.whole
    if ranges is None and spec.dtype == "uint8":
        ranges = ((0, 255),)
    least, most = (0, one_hot[0] - 1) if one_hot else (-(2**24), 2**24)
    if not dtype.startswith("float"):
        least, most = max(least, np.iinfo(dtype).min), min(most, np.iinfo(dtype).max)
    return ranges is not None and all(least <= low and high <= most for low, high in ranges)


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
