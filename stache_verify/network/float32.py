"""Our own float32 run of a network, which tells for each row whether every other float32 run takes the same action."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints, Mask, batches
from stache_verify.kernel.heads import head_columns, joint_code
from stache_verify.kernel.network.enclosure import Enclosure
from stache_verify.kernel.network.graph import Network, Node, add_to
from stache_verify.kernel.network.inputs import Zonotope
from stache_verify.kernel.network.operations import Affine, Clip, Elementwise, Erf, Gelu, Relu
from stache_verify.kernel.network.rounding import LARGEST, TINY, gamma

_ROWS = 512  # rows that are run at once: few enough that the hidden layers stay in the processor's cache
_QUICK_WEIGHTS = 2**16  # with more products than this in convolutions and reductions, the runtime beats our pass
_MANY_DOUBTFUL = 16  # with fewer near-tied rows than this, skip `_without_inactive` and go straight to `_may_differ`
_HUGE = 2.0**128  # above every finite float32


class Float32Answers(NamedTuple):
    actions: Ints
    scores: Floats
    error: Floats  # bound on each score's rounding error, in any float32 run; not finite if there is no cheap bound
    sure: Mask  # whether every float32 run takes this action


class Float32Pass:
    """A forward pass that also bounds its rounding error.

    The bound is `constant` plus, for each node, |its values| · `costs[node]`. So a cost is how much error in a score
    each unit of a value's magnitude can cause.
    """

    def __init__(self, network: Network, heads: tuple[int, ...] = ()) -> None:
        self.network, self.heads = network, heads or (network.width,)
        with np.errstate(all="ignore"):
            constant, costs = self._error_terms({})
            self.constant, self.costs = float(constant), {node: cost.astype(np.float32) for node, cost in costs.items()}

    def _error_terms(self, may_be_on: dict[Node, Mask]) -> tuple[Floats, dict[Node, Floats]]:
        """The `constant` and the `costs` of the error bound.

        `may_be_on` says, for each row, which units of a ReLU may be active. The others pass no error on, so with such
        masks each row gets a constant and costs of its own.
        """
        constant, costs = np.zeros(()), dict[Node, Floats]()
        influences: dict[Node, Floats] = {}  # how far an error in each of a node's values can move any one score
        for node in reversed(self.network.nodes):
            if isinstance(node.operation, Affine):
                fixed, own, passed = self._affine(node.operation, influences.get(node))
                constant = constant + fixed
                add_to(costs, node.shares(own))
                add_to(influences, node.shares(passed))
            elif isinstance(step := node.operation, Elementwise):
                influence = influences.get(node, np.ones(node.width)) * may_be_on.get(node, 1)
                constant = constant + step.absolute_error * influence.sum(axis=-1)
                if step.relative_error:
                    add_to(costs, iter([(node.operands[0], step.relative_error * influence)]))
                add_to(influences, ((o, (step.steepest + step.relative_error) * influence) for o in node.operands))
        return constant, costs

    @property
    def is_quick(self) -> bool:
        """Whether this pass is about as fast as the runtime.

        It is not if computed values are multiplied together: the cheap bound is then infinite, and every row needs a
        zonotope. Nor is it with large convolutions, or with erf.
        """
        written_out = sum(layer.products for layer in self.network.layers if layer.spare)
        by_python = any(isinstance(node.operation, Erf | Gelu) for node in self.network.nodes)
        return math.isfinite(self.constant) and written_out <= _QUICK_WEIGHTS and not by_python

    def _affine(self, step: Affine, influence: Floats | None) -> tuple[Floats, Floats, Floats]:
        """An affine step's share of the error bound: (its part of the constant, its inputs' costs, their influences).

        `influence` is that of the step's outputs. It is None if they are the scores, and then the worst one counts.
        """
        terms = step.fan_in + step.spare
        relative, tiny = 0.0 if step.exact else float(gamma(terms)), TINY * self.network.stretch
        own = relative * np.abs(step.bias) + tiny * (step.row_sizes + 3 * terms)
        fixed = own.max() if influence is None else influence @ own
        spread = step.column_sizes if influence is None else step.absolute.backward(influence)
        cost = relative * spread + tiny * (1 if influence is None else influence.sum(axis=-1, keepdims=True))
        overflow = step.column_sizes * self.network.stretch / LARGEST  # huge for a row whose sums might overflow
        return fixed, cost + overflow, (1 + 2 * relative) * spread

    def read(self, inputs: Floats) -> Float32Answers:
        with np.errstate(all="ignore"):
            scores, error = self._run(inputs)
            own, sure = zip(*(self._choice(inputs, scores, error, p) for p in head_columns(self.heads)), strict=True)
        actions = own[0] if len(own) == 1 else joint_code(np.column_stack(own), self.heads)
        return Float32Answers(actions, scores, error, np.logical_and.reduce(sure))

    def outputs(self, inputs: Floats) -> Floats:
        """The scores or controls, without their errors."""
        network, starts = self.network, range(0, len(inputs) or 1, _ROWS)
        with np.errstate(all="ignore"):
            return np.concatenate([network.values(inputs[start : start + _ROWS])[network.output] for start in starts])

    def enclose(self, inputs: Floats) -> tuple[Floats, Floats]:
        """Float64 bounds on the outputs of every float32 run. They are equal where a final clip surely saturates."""
        if isinstance(clip := self.network.output.operation, Clip):
            low, high = self._before_clip.enclose(inputs)
            least, most = self.network.limits
            # The runtime may hold a clipping limit in float32 or in float64.
            inner_least, inner_most = (
                np.maximum(clip.least, np.float32(clip.least), dtype=float),
                np.minimum(clip.most, np.float32(clip.most), dtype=float),
            )
            return np.clip(low, least, inner_most), np.clip(high, inner_least, most)
        with np.errstate(all="ignore"):
            scores, error = self._run(inputs)
            low, high = scores - 2 * error[:, None], scores + 2 * error[:, None]
            unknown = np.flatnonzero(~np.isfinite(high - low).all(axis=1))
            for part in (unknown[start : start + _ROWS] for start in range(0, len(unknown), _ROWS)):
                enclosure = Enclosure(self.network, Zonotope.points(inputs[part].astype(np.float64)))
                finite, value = enclosure.finite[:, None], enclosure.output
                low[part], high[part] = np.where(finite, value.low, -_HUGE), np.where(finite, value.high, _HUGE)
        return low, high

    @cached_property
    def _before_clip(self) -> "Float32Pass":
        return Float32Pass(replace(self.network, output=self.network.output.operands[0]))

    @cached_property
    def _last_relu(self) -> tuple[Node, "Float32Pass"] | None:
        """The network's last ReLU node, and a pass that ends at that ReLU's input. None if it has no ReLU."""
        node = next((node for node in reversed(self.network.nodes) if isinstance(node.operation, Relu)), None)
        return None if node is None else (node, Float32Pass(replace(self.network, output=node.operands[0])))

    def _run(self, inputs: Floats) -> tuple[Floats, Floats]:
        runs = (self.network.values(part) for part in batches(inputs, _ROWS))
        parts = [(values[self.network.output], self._error(values)) for values in runs]
        scores, error = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        return scores, error

    def _error(self, values: dict[Node, Floats]) -> Floats:
        return _summed(self.constant, self.costs, values)

    def _choice(self, inputs: Floats, scores: Floats, error: Floats, head: slice) -> tuple[Ints, Mask]:
        """One head's action in each row, and whether every float32 run takes it. Near ties get ever tighter tests."""
        leaders = head.start + scores[:, head].argmax(axis=1)
        close = self._close_rivals(scores, error, leaders, head)
        sure = np.isfinite(scores[np.arange(len(scores)), leaders])
        for part in batches(np.flatnonzero(close.any(axis=1)), _ROWS):
            if len(part) >= _MANY_DOUBTFUL and self._last_relu is not None:
                again, smaller = self._without_inactive(inputs[part], *self._last_relu)
                close[part] &= self._close_rivals(again, smaller, leaders[part], head)
                part = part[close[part].any(axis=1)]
            if len(part):
                sure[part[self._may_differ(inputs[part], leaders[part], close[part])]] = False
        return leaders - head.start, sure

    def _close_rivals(self, scores: Floats, error: Floats, leaders: Ints, head: slice) -> Mask:
        """For each row, which other scores may beat its best score (the column in `leaders`) in some float32 run."""
        rows = np.arange(len(scores))
        best = scores[rows, leaders].astype(np.float64)
        floor = best - 4 * error - self.network.required_gap(np.abs(best) + 2 * error)
        close = np.zeros(scores.shape, bool)
        close[:, head] = ~(scores[:, head] < floor[:, None]) | ~np.isfinite(floor)[:, None]
        close[rows, leaders] = False
        return close

    def _without_inactive(self, inputs: Floats, relu: Node, before: "Float32Pass") -> tuple[Floats, Floats]:
        """The scores, and an error bound that leaves out the units of this ReLU that are off in every run."""
        values = self.network.values(inputs)
        surely_off = values[relu.operands[0]] < -2 * before._error(values)[:, None]
        return values[self.network.output], _summed(*self._error_terms({relu: ~surely_off}), values)

    def _may_differ(self, inputs: Floats, actions: Ints, close: Mask) -> Ints:
        """The rows in which a `close` score may still win, by a tighter test: a zonotope, where errors can cancel."""
        enclosure = Enclosure(self.network, Zonotope.points(inputs.astype(np.float64)))
        rows, rivals = np.nonzero(close)
        return rows[enclosure.least(enclosure.leads(rows, actions[rows], rivals)).bound <= 0]


def _summed(constant: Floats | float, costs: dict[Node, Floats], values: dict[Node, Floats]) -> Floats:
    """Each row's error bound. The factor 1.01 allows for the rounding of the bound itself."""
    error = np.zeros(len(next(iter(values.values())))) + constant
    for node, cost in costs.items():
        sizes = values[node] if isinstance(node.operation, Relu) else np.abs(values[node])
        error += sizes @ cost if cost.ndim == 1 else np.vecdot(sizes, cost)
    return 1.01 * error
