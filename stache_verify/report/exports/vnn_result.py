"""The result file of the VNN competition: one word, and after `sat` the inputs and outputs of the witness."""

from fractions import Fraction

import numpy as np

from stache_verify.results.proof import Proof
from stache_verify.runtime.files import PathLike, write_atomically


def save(result: Proof, path: PathLike) -> None:
    (verdict,) = result.properties
    if verdict.witness is None:
        late = "time limit" in (verdict.reason or "")
        return write_atomically(path, "unsat\n" if verdict.status == "proved" else "timeout\n" if late else "unknown\n")
    inputs = {name: float(np.float32(float(Fraction(value)))) for name, value in verdict.witness.state.items()}
    values = inputs | dict(verdict.witness.action)  # type: ignore[arg-type]
    written = (f"({name} {np.format_float_positional(value, trim='0')})" for name, value in values.items())
    return write_atomically(path, "sat\n(" + "\n ".join(written) + ")\n")
