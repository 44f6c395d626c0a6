"""What a report needs besides a result's findings. It is left out of the JSON, and may change between releases."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from stache_verify.claims.document import Json
from stache_verify.claims.subject import Subject
from stache_verify.domains.domain import Domain
from stache_verify.results.call import CommandLine


@dataclass(frozen=True)
class Context:
    """The domain, policies and command behind a result. Subclasses add what one kind of result's report needs.

    It holds no loaded policy and no `Subject`, so their memory can be freed while the result is kept.
    """

    domain: Domain  # a report lists its factors' ranges and its environment's versions
    policies: tuple[Json, ...]  # each one's kind, hash and encoding, as a certificate names them
    call: CommandLine | None = field(default=None, kw_only=True)  # None for a result that is part of another
    input_files: frozenset[Path] = field(default=frozenset(), kw_only=True)  # saving refuses these paths

    @classmethod
    def of(cls, subject: Subject, **own: Any) -> Self:
        return cls(subject.domain, tuple(subject.identities()), **own)
