"""What `check` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stache_verify.results.display import Tested
from stache_verify.results.status import Status

_SHORTFALLS = {
    Status.VIOLATED: "records a violated property",
    Status.CHANGED: "records that the policies differ",
    Status.UNKNOWN: "is a partial answer",
}


@dataclass(frozen=True)
class Check(Tested):
    """Accepted means that the file tells the truth, even where that truth is a violation or a partial answer.

    With `retrained`, accepted means that the file's guarantee also holds for the new policy.
    """

    status: Status  # accepted, rejected, or unknown where neither could be shown
    reason: str | None
    claim: Any  # what the file claims; None if it is no certificate. If accepted, the checker set its `vacuous` flags
    kind: str | None = None
    scope: tuple[str, ...] = ()  # what was confirmed, in the checker's own words
    assumptions: tuple[str, ...] = ()  # as the checker states them, not as the file does
    proved: bool = False  # accepted, and the claim is a full proof with nothing violated or unknown
    witness: Any = None  # with `retrained`: where the new policy breaks the guarantee
    retrained: bool = False
    file: str | None = None  # the certificate's name, if a folder was checked
    certificates: tuple["Check", ...] = ()  # for a folder, the check of each
    input_files: frozenset[Path] = field(default=frozenset(), repr=False, compare=False)  # saving refuses these paths

    @property
    def outcome(self) -> tuple[Status, str]:
        """The status and reason for a test report. Only a full proof passes a test."""
        if self.status != "accepted":
            return self.status, self.reason or self.status.value
        held = "the guarantee holds for this policy too" if self.retrained else "it is truthful"
        if self.proved:
            return self.status, held
        stated = self.claim.get("status")
        status = Status(stated) if stated in ("violated", "changed") else Status.UNKNOWN
        return status, f"{held}, but the certificate {_SHORTFALLS[status]}"
