"""The trusted part of the checker. It imports only the standard library and NumPy.

Start at `certificate.confirm`. docs/internals/assessor.md gives the order in which to read on, and
the steps that the files name are those of docs/internals/soundness.md.
"""

from .certificate import confirm
from .reading import Confirmed, Rejected, RuntimeMismatch
from .world import World

__all__ = ["Confirmed", "Rejected", "RuntimeMismatch", "World", "confirm"]
