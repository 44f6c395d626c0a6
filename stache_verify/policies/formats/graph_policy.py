"""ONNX models and torch exports declare their inputs. Here those are matched to the observation and the memory."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from stache_verify.network.readers.source import ObservationPart
from stache_verify.policies.formats.memory_ports import MemoryPorts, Pairs, Shape, Slot, pair_up
from stache_verify.policies.formats.ports import InputLayout, NetworkPolicy, Port, choose_output, layouts
from stache_verify.policies.policy import Policy
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Actions
from stache_verify.space.observation import ObservationSpec
from stache_verify.space.space import Space

# The ways to fit an observation to an input, simplest first. Each is (whether axes of length 1 may be added to the
# observation, whether the input has a batch axis).
_WAYS = ((False, True), (False, False), (True, True), (True, False))


class GraphPolicy(NetworkPolicy):
    """A network with declared inputs. The observation fills the `ports`; `spare` inputs do not affect the answer."""

    # A second copy that treats no input as memory, if we had to guess which inputs are. It is used in place of this
    # one if the domain's observation fills all its inputs.
    without_memory: "GraphPolicy | None" = None

    def __init__(self, ports: Sequence[Port], spare: Collection[str], pairs: Pairs) -> None:
        """The ports whose names are keys of `pairs` take the memory, and the others take the observation."""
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
            self.read_network(
                InputLayout((ObservationPart(None, own, first.dtype),), first.shape[0], self.memory_ports)
            )
        is_index = self.network is not None and self.network.order is None and len(self.network.one_hot) == 1
        # (n,) if the network's only input is an index that it makes one-hot with n classes; otherwise ()
        self.one_hot = self.network.one_hot if self.network and is_index else ()

    def fit(self, spec: ObservationSpec) -> InputLayout | None:
        parts = spec.by_key
        keys = self._keys(parts)
        if keys is None:
            return None
        if self.one_hot and not (
            spec.count == self.one_hot[0] or (spec.shape == (1,) and len(self.ports[0].shape) == 2)
        ):
            return None
        for padded, batched in _WAYS:
            fitted = [_fitted(p, key, parts[key], padded, batched) for p, key in zip(self.ports, keys, strict=True)]
            sizes = {port.shape[0] for port in self.ports if port.shape} - {None} if batched else {0}
            if None not in fitted and len(sizes) <= 1:
                one_by_one = self.mixes_rows or not self._memory_takes_batches()
                rows = sizes.pop() if sizes else 1 if one_by_one else None
                return InputLayout(tuple(filter(None, fitted)), rows, self.memory_ports)
        return None

    def _memory_takes_batches(self) -> bool:
        """Whether the memory lets us run many rows at once; True if there is no memory.

        With memory it is False if an input of the observation has an axis of unfixed size after its first. That input's
        shape may be (time, batch, ...), so its first axis need not be the batch.
        """
        if self.memory_ports is None:
            return True
        return self.memory_ports.takes_batches and all(None not in port.shape[1:] for port in self.ports)

    def accepts(self, spec: ObservationSpec) -> bool:
        return (self.without_memory is not None and self.without_memory.accepts(spec)) or super().accepts(spec)

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        if self.without_memory is not None and self.without_memory.accepts(spec):
            return self.without_memory.bind(space, action, spec)
        bound = super().bind(space, action, spec)
        fed = zip(self.ports, self._require_fit(spec).parts, strict=False)
        if renamed := [f"{part.key} as {port.name}" for port, part in fed if part.key not in (None, port.name)]:
            bound.assume(f"The policy gets the observation's {', '.join(renamed)}.")
        return bound

    def _keys(self, parts: dict[Any, ObservationSpec]) -> Sequence[str | None] | None:
        """The observation's key for each port, or None if they do not match. An exporter may drop unused parts."""
        ports = {port.name: port for port in self.ports}
        keys = [key for key in parts if key not in self.spare]
        if len(ports) == 1 and len(keys) > 1:
            return None  # otherwise an input named "image" would fit both a dict with that key and the image alone
        if self.memory_ports is not None and len(keys) > len(ports):
            return None  # a part that is left over may belong to an input that was taken for memory
        if None in parts:
            return [None] if len(ports) == 1 else None

        def fits(name: str, key: str) -> bool:
            return any(_fitted(ports[name], key, parts[key], *way) for way in _WAYS)

        return _match_keys(list(ports), keys, fits)


def _fitted(port: Port, key: str | None, spec: ObservationSpec, padded: bool, batched: bool) -> ObservationPart | None:
    """How to feed such observations to the port, in one of the `_WAYS`; None if they do not fit in that way."""
    if spec.kind == "dict" or (batched and not port.shape):
        return None
    wanted = port.shape[batched:]
    if spec.kind == "index":
        # A float input of several numbers is one observation without a batch axis, not a fixed batch of indices.
        whole = not port.dtype.startswith("float")
        fits = (wanted == () and (whole or port.shape in ((), (1,), (None,)))) or (wanted == (1,) and whole)
        return ObservationPart(key, (1,) * len(wanted), port.dtype) if fits else None
    for shape, transposed in layouts(spec):
        if len(shape) == len(wanted) and all(size in (None, given) for size, given in zip(wanted, shape, strict=True)):
            return ObservationPart(key, shape, port.dtype, transposed)
    filled = tuple(size or 1 for size in wanted)
    if padded and len(filled) > len(spec.shape) and [n for n in filled if n > 1] == [n for n in spec.shape if n > 1]:
        return ObservationPart(key, filled, port.dtype)
    return None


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
    pairs = _needed_pairs(pairs, left[0], inputs_of) if len(left) == 1 else {}
    return left[0] if pairs else names[choose_output(names, choice, notes)], pairs


def _needed_pairs(pairs: Pairs, output: str, inputs_of: Callable[[list[str]], Collection[str]]) -> Pairs:
    """The memory `pairs` on which `output` depends, now or at a later step. A critic's memory is left out, say."""
    kept: Pairs = {}
    while pairs:
        used = inputs_of([output, *kept.values()])
        more = {name: following for name, following in pairs.items() if name in used}
        if more == kept:
            break
        kept = more
    return kept


def _match_keys(inputs: Sequence[str], keys: Sequence[str], fits: Callable[[str, str], bool]) -> list[str] | None:
    """The dict observation's key for each input, or None. `fits(input, key)` compares their shapes.

    torch's default exporter calls the part "image" of the argument `obs` "obs_image". Its older one makes up names such
    as "onnx::Cast_0", in an order that the file does not record. Then only the shapes can tell, and we never guess.
    """
    named = {name: key for name in inputs if (key := _key_in(name, keys)) is not None}
    free = [key for key in keys if key not in named.values()]
    options = {name: [key for key in free if fits(name, key)] for name in inputs if name not in named}
    if len(set(named.values())) < len(named) or not all(options.values()) or len(options) > len(free):
        return None
    for name, fitting in options.items():
        if len(fitting) > 1:
            raise PolicyError(
                f"The policy's input {name!r} could be any of the observation's parts {fitting}: its name does not "
                "say, and their shapes all fit. Export it with input_names=[...], the keys in the order of the "
                "example's dict."
            )
    found = named | {name: fitting[0] for name, fitting in options.items()}
    return [found[name] for name in inputs] if len(set(found.values())) == len(inputs) else None


def _key_in(name: str, keys: Sequence[str]) -> str | None:
    """The key that equals the input's name, or else the longest key with which that name ends."""
    if name in keys:
        return name
    endings = [key for key in keys if _plain(name).endswith(f"_{_plain(key)}")]
    longest = [key for key in endings if len(key) == max(map(len, endings))]
    return longest[0] if len(longest) == 1 and not name.startswith("onnx::") else None


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name).lower()
