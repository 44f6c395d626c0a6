"""Finding the nodes that one output of an ONNX or torch graph depends on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

GraphNode = TypeVar("GraphNode")
Names = Callable[[GraphNode], Iterable[str]]


def needed_nodes(
    nodes: Sequence[GraphNode],
    output: str,
    reads: Names[GraphNode],
    writes: Names[GraphNode],
    forced: Callable[[GraphNode], bool] = lambda node: False,
) -> list[GraphNode]:
    """The nodes that lead to the value named `output` or to a `forced` node, in their given order.

    That order need not be topological. An empty name stands for a value that is left out, as in ONNX.
    """
    makers = defaultdict(list)
    for place, node in enumerate(nodes):
        for name in filter(None, writes(node)):
            makers[name].append(place)
    needed: set[int] = set()
    waiting = makers[output] + [place for place, node in enumerate(nodes) if forced(node)]
    while waiting:
        if (place := waiting.pop()) not in needed:
            needed.add(place)
            waiting += (maker for name in reads(nodes[place]) for maker in makers[name])
    return [nodes[place] for place in sorted(needed)]
