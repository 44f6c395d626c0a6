"""What a report needs to know besides a result's findings. It is in no JSON, and may change between releases."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Subject
from stache_verify.domains.domain import Domain
from stache_verify.results.call import CommandLine


@dataclass(frozen=True)
class Context:
    """What the result is about. Each kind of result adds what only its own report shows.

    It holds no policy and no subject, so their memory can be freed while the result is kept.
    """

    domain: Domain  # a report lists its factors' ranges and its environment's versions
    policies: tuple[Json, ...]  # each one's kind, hash and encoding, as a certificate names them
    call: CommandLine | None = field(default=None, kw_only=True)  # None for a result that is part of another
    input_files: frozenset[Path] = field(default=frozenset(), kw_only=True)  # never overwritten by a save

    @classmethod
    def of(cls, subject: Subject, **own: Any) -> Self:
        return cls(subject.domain, tuple(subject.identities()), **own)
