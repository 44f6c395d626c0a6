"""The result file of the VNN competition: one word, and after `sat` the inputs and outputs of the witness."""

from decimal import Decimal

from stache_verify.results.proof import Proof
from stache_verify.runtime.files import PathLike, write_atomically


def save(result: Proof, path: PathLike) -> None:
    (verdict,) = result.properties
    if verdict.witness is None:
        late = "time limit" in (verdict.reason or "")
        return write_atomically(path, "unsat\n" if verdict.status == "proved" else "timeout\n" if late else "unknown\n")
    values = verdict.witness.state | dict(verdict.witness.action)  # type: ignore[arg-type]
    # Every digit is written, since a rounded value might not satisfy the problem's assertions.
    written = (f"({name} {Decimal(float(value)):f})" for name, value in values.items())
    return write_atomically(path, "sat\n(" + "\n ".join(written) + ")\n")
