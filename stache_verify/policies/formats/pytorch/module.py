"""A live torch module as a policy. It declares no input, so what it takes is found by trying."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from stache_verify.kernel.arrays import Array
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers.source import ObservationPart
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.readers.torch_layers import read_layers
from stache_verify.policies.answers import as_array
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.memory_ports import Pairs
from stache_verify.policies.formats.patches import class_name
from stache_verify.policies.formats.ports import InputLayout, NetworkPolicy, layouts
from stache_verify.policies.formats.pytorch.carried import ModuleMemory, find_memory
from stache_verify.policies.formats.pytorch.hidden_state import refuse_history
from stache_verify.policies.formats.pytorch.outputs import OutputError, chosen_output, named_outputs
from stache_verify.policies.formats.pytorch.scripts import require_traceable, script_text
from stache_verify.policies.formats.pytorch.snapshot import is_altered, is_pinned, module_digest, snapshot
from stache_verify.policies.formats.pytorch.tracing import read_traced
from stache_verify.policies.formats.pytorch.watching import before_final_softmax, mixes_rows
from stache_verify.policies.policy import Policy
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.actions import Actions
from stache_verify.space.observation import Observations, ObservationSpec, take
from stache_verify.space.space import Space

_EXAMPLES = 2
_SCALES = (1, 1, 10, 10, 100, 100, 1000, 1000)  # magnitudes of the random observations that test for hidden state
_AS_TRACED = (
    "The module's own code takes the traced steps for every observation, and remembers {} (checked on a real run)."
)

_Parts = tuple[ObservationPart, ...]


class _OneResult(torch.nn.Module):
    """For tracing: the module with only the result at this `place` among its `_results`."""

    def __init__(self, module: torch.nn.Module, choice: str | int | None, memory: Any, place: int) -> None:
        super().__init__()
        self.module, self.choice, self.memory, self.place = module, choice, memory, place

    def forward(self, observations: Any, *states: torch.Tensor) -> Any:
        return _results(self.module, self.choice, self.memory, observations, states)[self.place]


def _results(module: torch.nn.Module, choice: str | int | None, memory: Any, observations: Any, states: Any) -> list:
    """The chosen output, and then the next value of each slot of its `ModuleMemory`, if it has one."""
    if memory is None:
        return [chosen_output(named_outputs(module(observations)), choice)]
    return memory.step(module, choice, observations, states)


class ModulePolicy(NetworkPolicy):
    kind = "torch module"

    def __init__(self, module: torch.nn.Module, output: str | int | None, memory: Pairs | None = None) -> None:
        _require_forward(module)
        self.module = module = snapshot(module)
        self.choice, self.output_name, self.pairs = output, str(output or 0), memory
        self.altered = any(map(is_altered, module.modules()))
        torchs_own = all(class_name(type(part)).startswith("torch.nn.modules.") for part in module.modules())
        recurrent = any(isinstance(part, torch.nn.RNNBase) for part in module.modules())
        self.plain = torchs_own and not (self.altered or recurrent)  # if so, its layers are read with no tracing
        self.pinned = is_pinned(module)
        self.sha256 = digest("torch module", module_digest(module), self.output_name)
        if isinstance(module, torch.jit.ScriptModule):
            self.kind, self.sha256 = "TorchScript module", digest(self.sha256, script_text(module))
        types = {tensor.dtype for tensor in module.parameters() if tensor.is_floating_point()}
        self.dtype = "float64" if types == {torch.float64} else "float16" if types == {torch.float16} else "float32"
        self.input_layouts: dict[ObservationSpec, InputLayout | None] = {}
        self.takes = "whatever its `forward` can take"
        self.unreadable = "the shape of its input is not known yet"
        first = next((part for part in module.modules() if next(part.parameters(False), None) is not None), None)
        if isinstance(first, torch.nn.Linear) and torchs_own:
            self.takes = f"an array of {first.in_features:,} numbers"
            self.read_network(InputLayout((ObservationPart(None, (first.in_features,), self.dtype),)))

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> Policy:
        layout = self.fit(spec)
        if self.pairs and layout is not None and layout.memory is None:
            raise PolicyError("The module's `forward` takes no memory that --memory could pair. Leave it out.")
        if not self.plain and layout is not None:
            spare = copy.deepcopy(self)
            refuse_history(lambda probe: spare._answer_or_none(layout, probe), _probes(spec))
        bound = super().bind(space, action, spec)
        if bound.network is not None and not self.plain:
            bound.assume(_AS_TRACED.format("nothing" if bound.first_memory is None else "nothing but its memory"))
        return bound

    def fit(self, spec: ObservationSpec) -> InputLayout | None:
        if spec not in self.input_layouts:
            tried = (self._try(parts, self._find_memory(parts, spec), _example(spec)) for parts in self._ways(spec))
            self.input_layouts[spec] = next(filter(None, tried), None)
        return self.input_layouts[spec]

    def run(self, layout: InputLayout, inputs: list[Array], states: list[Array]) -> list[Array]:
        observations, tensors = _tensors(layout.parts, inputs), [*map(torch.from_numpy, states)]
        # TorchScript would fuse steps after some calls, and so round differently from then on.
        with torch.no_grad(), torch.jit.optimized_execution(False):
            results = _results(self.module, self.choice, layout.memory, observations, tensors)
            return [as_array(result).copy() for result in results]

    def logits(self, layout: InputLayout, inputs: list[Array], states: list[Array]) -> Array | None:
        return before_final_softmax(lambda: self.run(layout, inputs, states)[0])

    def read(self, layout: InputLayout, start: list[Tensor], place: int) -> Tensor:
        if self.altered:
            raise Unreadable("it has hooks, replaced methods or special tensors")
        if any(torch.nn.utils.parametrize.is_parametrized(part) for part in self.module.modules()):
            raise Unreadable("its weights are parametrised")
        if self.plain and not start[0].source.keys:
            return read_layers(self.module, start[0])
        require_traceable(self.module, [slot.name for slot in layout.memory.slots] if layout.memory else [])
        return read_traced(_OneResult(self.module, self.choice, layout.memory, place), start)

    def _find_memory(self, parts: _Parts, spec: ObservationSpec) -> ModuleMemory | None:
        """The module's memory, if any is found when it is fed these `parts`: with a batch axis, or else without."""
        for row in () if self.plain else (slice(1), (0, ...)):
            batches = map(InputLayout(parts).arrays, _probes(spec)[:6])
            probes = [_tensors(parts, [array[row] for array in batch]) for batch in batches]
            if memory := find_memory(self.module, probes, self.choice, self.pairs):
                return memory
        return None

    def _ways(self, spec: ObservationSpec) -> Iterator[_Parts]:
        """The combinations of types and image layouts in which the observation's parts could be fed."""
        options = []
        for key, part in spec.by_key.items():
            whole = part.whole is not None or not part.dtype.startswith("float")
            types = ["int64"] if part.kind == "index" else [self.dtype, *["int64"] * whole]
            options.append([ObservationPart(key, shape, t, moved) for t in types for shape, moved in layouts(part)])
        return itertools.islice(itertools.product(*options), 64)

    def _try(self, parts: _Parts, memory: ModuleMemory | None, example: Observations) -> InputLayout | None:
        """How to call the module with these inputs, or None if it does not run.

        It gets batches of any size if the example's rows give the same answers together as alone. If they do not, it
        may be written for an observation without a batch axis, so that is tried next, and then batches of one.
        """
        batch, single, bare = (InputLayout(parts, rows, memory) for rows in (None, 1, 0))
        # Single rows come first, since a hidden state may keep the size of the first batch that it sees.
        alone = self._answers(single, example)
        together = self._answers(batch, example) if memory is None or memory.takes_batches else None
        if together is not None and alone is not None and together.size == alone.size:
            numbers = together.dtype.kind == "f"
            if not numbers or np.allclose(together.ravel(), alone.ravel(), rtol=1e-2, atol=1e-2, equal_nan=True):
                mixes = not self.plain and mixes_rows(lambda: self._answers(batch, example))
                return single if mixes else batch
        if self._answers(bare, example) is not None:
            return bare
        return None if alone is None else single

    def _answers(self, layout: InputLayout, example: Observations) -> Array | None:
        """The module's answers, a row for each example; or None. If it raises, `takes` records why, for messages."""
        try:
            answers = self.answers(layout, example)
        except OutputError:
            raise
        except PolicyError as error:
            if layout.rows is None and not self.plain and error.__cause__ is not None:
                self.takes = f"whatever its `forward` can take (one try raised: {error.__cause__!s:.200})"
            elif layout.rows == 1 and layout.memory is not None:
                self.takes = f"whatever its `forward` can take (one try raised: {error!s:.300})"
            return None
        fits = answers.shape[:1] == (_EXAMPLES,) and sum(size != 1 for size in answers.shape[1:]) <= 1
        return answers if fits else None

    def _answer_or_none(self, layout: InputLayout, probe: Observations) -> Array | None:
        try:
            return self.answers(layout, probe)
        except PolicyError:  # a probe may be an observation that the domain never gives
            return None


def _tensors(parts: _Parts, inputs: list[Array]) -> Any:
    """What `forward` takes: one tensor, or a dict of them."""
    tensors = {part.key: torch.from_numpy(array) for part, array in zip(parts, inputs, strict=True)}
    return tensors.get(None, tensors)


def _require_forward(module: torch.nn.Module) -> None:
    """Refuse a module with no `forward`, such as a CleanRL agent, and suggest which of its networks to give."""
    inherited = getattr(module.forward, "__func__", None) is torch.nn.Module.forward
    if not inherited or type(module).__call__ is not torch.nn.Module.__call__:
        return
    parts = [name for name, _ in module.named_children() if name.isidentifier()]
    remedy = "Give a function from an observation to its action."
    if parts:
        likely = next((name for name in parts if name.startswith(("actor", "policy", "pi", "q"))), parts[0])
        remedy = (
            f"It holds {', '.join(parts[:12])}. Give the one that leads from the observation to the scores, as in "
            f"file.py:agent.{likely}. If that takes several, give torch.nn.Sequential(...) of them, in order."
        )
    raise PolicyError(f"The module {type(module).__name__} has no `forward`, so it cannot be called. {remedy}")


def _probes(spec: ObservationSpec) -> list[Observations]:
    """Single observations for `refuse_history`: the examples and, for real numbers, seeded ones at several scales."""
    probes = [take(_example(spec), slice(row, row + 1)) for row in range(_EXAMPLES)]
    if spec.kind == "array" and spec.whole is None and spec.dtype.startswith("float"):
        generator = np.random.default_rng(0)
        for scale in _SCALES:
            drawn = (scale * generator.normal(size=(1, *spec.shape))).astype(spec.dtype)
            probes += [drawn, -drawn]
    return probes


def _example(spec: ObservationSpec) -> Observations:
    """A small batch: the least and the greatest observation, where those are known."""
    if spec.kind == "dict":
        return {key: _example(part) for key, part in spec.parts}
    if spec.kind == "index":
        return np.array([0, spec.count - 1])
    if spec.whole is None:
        return np.zeros((_EXAMPLES, *spec.shape), spec.dtype)
    return np.array(spec.whole).T.reshape(_EXAMPLES, *spec.shape).astype(spec.dtype)
