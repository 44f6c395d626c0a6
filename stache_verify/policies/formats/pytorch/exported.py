"""A torch export as a policy."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from stache_verify.kernel.arrays import Array
from stache_verify.network.readers.tensor import Tensor
from stache_verify.network.readers.torch_graph import read_program_graph
from stache_verify.policies.answers import as_array
from stache_verify.policies.digest import digest
from stache_verify.policies.formats.archive import Archive
from stache_verify.policies.formats.graph_policy import GraphPolicy, output_and_memory
from stache_verify.policies.formats.memory_ports import Pairs
from stache_verify.policies.formats.ports import InputLayout
from stache_verify.policies.formats.pytorch.program import Program, read_program
from stache_verify.policies.formats.pytorch.snapshot import is_hashed_exactly
from stache_verify.policies.formats.pytorch.watching import before_final_softmax, spans_batch
from stache_verify.runtime.errors import PolicyError


class ExportPolicy(GraphPolicy):
    kind = "torch export"

    def __init__(self, program: Program, output: str | int | None, memory: Pairs | None = None) -> None:
        names = program.output_names
        self.output_name, pairs = output_and_memory(
            {port.name: port.shape for port in program.ports},
            dict(zip(names, program.output_shapes, strict=True)),
            output,
            memory,
            lambda outputs: [port.name for port in program.part_for(*map(names.index, outputs)).ports],
        )
        self.outputs = [names.index(name) for name in (self.output_name, *pairs.values())]
        self.program = program.part_for(*self.outputs)
        self.sha256 = digest("torch export", program.signature(), self.outputs[0])
        self.pinned = all(map(is_hashed_exactly, program.constants.values()))
        self.mixes_rows = any(spans_batch(n.operation, n.positional | n.keywords) for n in self.program.nodes)
        super().__init__(self.program.ports, [p.name for p in program.ports if p not in self.program.ports], pairs)

    def run(self, layout: InputLayout, inputs: list[Array], states: list[Array]) -> list[Array]:
        with torch.no_grad():
            tensors = self._in_order([torch.from_numpy(array) for array in inputs + states])
            return [as_array(output).copy() for output in self.program.run(tensors, *self.outputs)]

    def logits(self, layout: InputLayout, inputs: list[Array], states: list[Array]) -> Array | None:
        return before_final_softmax(lambda: self.run(layout, inputs, states)[0])

    def read(self, layout: InputLayout, start: list[Tensor], place: int) -> Tensor:
        return read_program_graph(self.program, self._in_order(start), self.outputs[place])

    def _in_order(self, values: list[Any]) -> list[Any]:
        """Put `values`, the observation's parts and then the memory, in the order of the program's inputs."""
        ours = [*self.ports, *(port for port in self.program.ports if port.name in self.pairs)]
        return [values[ours.index(port)] for port in self.program.ports]


def program_of(exported: Any) -> Program:
    """Read a live ExportedProgram by saving it to memory, so that it takes the same path as a file."""
    saved = io.BytesIO()
    try:
        with quietly():
            torch.export.save(exported, saved)
    except Exception as error:
        raise PolicyError(
            f"The exported program cannot be saved ({type(error).__name__}). Give a function that calls it."
        ) from error
    return read_program(Archive(saved.getvalue(), "The exported program"))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence torch. It prints pages about a failed trace, after which we just treat the policy as a black box."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
