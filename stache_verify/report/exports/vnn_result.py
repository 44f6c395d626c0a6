"""The result file of the VNN competition: one word, and after `sat` the inputs and outputs of the witness.

For VNN-LIB 2.0 the witness is written in that standard's format: each tensor's declaration, then its values.
"""

from decimal import Decimal

from stache_verify.claims.vnnlib.query import read_vnnlib
from stache_verify.results.proof import Proof
from stache_verify.runtime.files import PathLike, write_atomically
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact_text


def save(result: Proof, spec: PathLike, path: PathLike) -> None:
    (verdict,) = result.properties
    if verdict.status == "proved":
        return write_atomically(path, "unsat\n")
    if verdict.witness is None:
        return save_undecided(verdict.reason or "", path)
    query, state = read_vnnlib(spec), verdict.witness.state
    values = {name: _input(factor, float(state[factor.name])) for name, factor in query.inputs.items()}
    values |= {name: _in_full(value) for name, value in dict(verdict.witness.action).items()}  # type: ignore[arg-type]
    if not query.networks:
        pairs = "\n ".join(f"({name} {text})" for name, text in values.items())
        return write_atomically(path, f"sat\n({pairs})\n")
    lines = ["sat"]
    for tensor in (tensor for network in query.networks for tensor in network.tensors):
        lines.append(f"{tensor.name} {tensor.dtype} [{','.join(map(str, tensor.shape))}]")
        lines += (values[name] for name in tensor.variables)
    return write_atomically(path, "\n".join(lines) + "\n")


def save_undecided(reason: str, path: PathLike) -> None:
    write_atomically(path, "timeout\n" if "time limit" in reason else "unknown\n")


def _input(factor: Factor, value: float) -> str:
    """An input's value as text. An input that the VNN-LIB file fixes to one decimal is written as exactly that."""
    return exact_text(factor.low) if factor.size == 1 and "/" not in exact_text(factor.low) else _in_full(value)


def _in_full(value: float) -> str:
    """Every digit, since a rounded value might not satisfy the problem's assertions."""
    return f"{Decimal(float(value)):f}"
