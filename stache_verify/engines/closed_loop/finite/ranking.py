"""Rankings: the steps from each node to a set, under the best or worst choices and the best or worst outcomes."""

import numpy as np

from stache_verify.engines.closed_loop.finite.graph import Moves
from stache_verify.kernel.arrays import Array, Ints, Mask, Tick

NEVER = -1

_THIN = 48  # a layer of fewer nodes is quicker in plain Python than in NumPy
_TICK_LAYERS = 4096


def ranking(moves: Moves, seeds: Mask, tick: Tick, *, every_choice: bool, every_outcome: bool) -> Ints:
    """Each node's steps to the seeds, or NEVER. An `every_` flag takes the worst choice or outcome, else the best."""
    return _Attractor(moves, every_choice, every_outcome).ranks(seeds, tick)


def beyond(ranks: Ints, horizon: int | None) -> Mask:
    return ranks == NEVER if horizon is None else (ranks == NEVER) | (ranks > horizon)


class _Attractor:
    """Searches backwards from the seeds, counting down each choice's outcomes and each node's choices: linear time."""

    def __init__(self, moves: Moves, every_choice: bool, every_outcome: bool) -> None:
        from scipy.sparse import csr_array

        edges = (np.ones(len(moves.target), bool), moves.target, np.append(moves.starts, len(moves.target)))
        into = csr_array(edges, (len(moves.owner), moves.nodes)).tocsc()
        self.bounds, self.entering, self.owner = into.indptr, into.indices, moves.owner
        self.outcomes_left = moves.degree.copy() if every_outcome else np.ones_like(moves.degree)
        choices = np.bincount(moves.owner, minlength=moves.nodes)
        self.choices_left = choices if every_choice else np.ones_like(choices)
        self.rank = np.full(moves.nodes, NEVER)

    def ranks(self, seeds: Mask, tick: Tick) -> Ints:
        layer, rank = np.flatnonzero(seeds), 0
        self.rank[layer] = self.choices_left[layer] = 0
        while len(layer):
            tick()
            layer, rank = (self._thin_layers if len(layer) < _THIN else self._wide_layer)(layer, rank)
        return self.rank

    def _wide_layer(self, layer: Array, rank: int) -> tuple[Array, int]:
        counts = self.bounds[layer + 1] - self.bounds[layer]
        edges = np.arange(counts.sum()) + np.repeat(self.bounds[layer] - (np.cumsum(counts) - counts), counts)
        layer = _count_down(self.choices_left, self.owner[_count_down(self.outcomes_left, self.entering[edges])])
        self.rank[layer] = rank + 1
        return layer, rank + 1

    def _thin_layers(self, start: Array, rank: int) -> tuple[Array, int]:
        bounds, entering, owner, ranks = self.bounds.data, self.entering.data, self.owner.data, self.rank.data
        outcomes_left, choices_left = self.outcomes_left.data, self.choices_left.data
        layer, last = start.tolist(), rank + _TICK_LAYERS
        while 0 < len(layer) < _THIN and rank < last:
            previous, layer, rank = layer, [], rank + 1
            for node in previous:
                for choice in entering[bounds[node] : bounds[node + 1]]:
                    outcomes_left[choice] -= 1
                    if outcomes_left[choice] == 0:
                        choices_left[owner[choice]] -= 1
                        if choices_left[owner[choice]] == 0:
                            ranks[owner[choice]] = rank
                            layer.append(owner[choice])
        return np.array(layer, np.int64), rank


def _count_down(left: Array, hits: Array) -> Array:
    """Subtract one from a counter for each of its hits, and return the counters that thereby reach zero."""
    which, counts = np.unique(hits, return_counts=True)
    before = left[which]
    left[which] = before - counts
    return which[(before > 0) & (before <= counts)]
