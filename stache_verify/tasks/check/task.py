"""`check`: confirm a certificate, or a folder of them, against the policy, with the independent checker."""

import json
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from stache_verify.checker.core import check_certificate, domain_of, read_certificate
from stache_verify.claims.document import Json
from stache_verify.claims.property import Property, is_vnnlib, load_properties
from stache_verify.domains.domain import Domain
from stache_verify.domains.load import load_domain
from stache_verify.kernel import Rejected
from stache_verify.kernel.certificate import FORMAT
from stache_verify.policies.policy import Policy
from stache_verify.results.check import Check
from stache_verify.results.display import Certified
from stache_verify.results.status import Status
from stache_verify.runtime import files, limits
from stache_verify.runtime.budget import STOPS, Budget
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.files import PathLike
from stache_verify.runtime.overwrites import sparing_inputs
from stache_verify.tasks.common.inputs import Inputs, load_policies, one_task, sources_in, start_budget
from stache_verify.tasks.common.vnnlib import from_vnnlib

log = logging.getLogger("stache_verify")

_OUR_START = re.compile(rf'\s*{{\s*"format":\s*"{FORMAT}"'.encode())


def check(
    certificate: PathLike | Json | Certified,
    policy: Any,
    domain: Any = None,
    *,
    spec: Any = None,
    retrained: bool = False,
    **inputs: Unpack[Inputs],
) -> Check:
    """Accept or reject a certificate: a file, its JSON, or the result that holds it; or each one in a folder.

    For a certificate of `diff`, or about several networks, `policy` is a tuple of them. Give `domain` and `spec` to
    make sure that the certificate is about those; without, the result's `scope` says what it is about. With
    `retrained` the hashes are ignored, and what the certificate guarantees is proved afresh for this policy.
    """
    source = certificate.certificate if isinstance(certificate, Certified) else certificate
    with one_task(), sparing_inputs({"certificate": source}) as read:
        result = _check(source, policy, domain, spec, retrained, inputs)
    return replace(result, input_files=frozenset(read))


def _check(source: PathLike | Json, policy: Any, domain: Any, spec: Any, retrained: bool, inputs: Inputs) -> Check:
    paths = certificates_in(Path(source)) if isinstance(source, str | os.PathLike) and os.path.isdir(source) else None
    against, budget = Against.load(policy, domain, spec, retrained, inputs), start_budget(inputs)
    if paths is None or isinstance(source, dict):
        return against.check(source, budget)
    named = ((path, path.relative_to(source).as_posix()) for path in paths)
    return _together([replace(against.check_among(path, budget), file=name) for path, name in named], retrained)


@dataclass(frozen=True)
class Against:
    """What certificates are checked against."""

    policies: list[Policy]
    domain: Domain | None
    spec: list[Property] | None
    retrained: bool
    env_args: Mapping[str, Any] | None = None
    encoding: str | None = None

    @staticmethod
    def load(policy: Any, domain: Any, spec: Any, retrained: bool, inputs: Inputs) -> "Against":
        if inputs.get("checkpoint") is not None:
            raise InputError("A check asks the policy afresh, so it takes no checkpoint. Leave it out.")
        sources = list(policy) if isinstance(policy, tuple) else sources_in(policy)
        with start_budget(inputs).watching(loading=True):
            if domain is not None:
                domain = load_domain(domain, env_args=inputs.get("env_args"), encoding=inputs.get("encoding"))
            if is_vnnlib(spec):
                policies, domain, spec = from_vnnlib(spec, sources, domain, inputs)
            else:
                policies = load_policies(sources, inputs)
        props = None if spec is None else load_properties(spec)
        return Against(policies, domain, props, retrained, inputs.get("env_args"), inputs.get("encoding"))

    def check(self, source: PathLike | Json, budget: Budget) -> Check:
        with budget.watching():
            domain = self.domain or self._with_flags(source)
            if not self.retrained:
                return check_certificate(source, self.policies, domain, self.spec, budget)
            from stache_verify.tasks.check.retrained import check_retrained

            return check_retrained(source, self.policies, domain, self.spec, budget)

    def _with_flags(self, source: PathLike | Json) -> Domain | None:
        """The certificate's own domain with the user's `env_args` and `encoding`. None if the user gave neither."""
        if not self.env_args and self.encoding is None:
            return None
        try:
            own = domain_of(read_certificate(source), None)
        except Rejected:
            return None  # the check that follows reports the malformed certificate
        named = own.origin["id"] if self.env_args and own.origin["source"] == "builtin" else own
        return load_domain(named, env_args=self.env_args, encoding=self.encoding)

    def check_among(self, path: Path, budget: Budget) -> Check:
        """Check one file of a folder, against the last policy unless it is a diff. Bad input gives "unknown"."""
        try:
            budget.tick()
            certificate = read_certificate(path)
            policies = self.policies if certificate["kind"] == "diff" else self.policies[-1:]
            return replace(self, policies=policies).check(certificate, budget)
        except Rejected as fault:
            return Check(Status.REJECTED, str(fault), None, retrained=self.retrained)
        except STOPS as stop:
            return Check(Status.UNKNOWN, budget.stopped_by(stop), None, retrained=self.retrained)
        except InputError as error:
            return Check(Status.UNKNOWN, f"it could not be checked. {error}", None, retrained=self.retrained)


def certificates_in(folder: Path) -> list[Path]:
    """The .json files at any depth, less hidden ones and those that are plainly something else."""
    found = []
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() == ".json" and not hidden and not path.is_dir():
            if _is_other_json(path):
                log.info(f"{path} is not a certificate, and is left out.")
            else:
                found.append(path)
    if not found:
        raise InputError(
            f"The folder {folder} holds no certificate (a .json file). Write some with -o, or give another."
        )
    return found


def _is_other_json(path: Path) -> bool:
    """Whether the file is valid JSON but no certificate. A damaged file is kept, so that the check rejects it."""
    with suppress(ValueError, RecursionError):  # an InputError is a ValueError
        data = files.read_bytes(path, "certificate", limits.CERTIFICATE_BYTES)
        if _OUR_START.match(data):  # so that a large certificate is not parsed twice
            return False
        content = json.loads(files.decode(data))
        ours = isinstance(content, dict) and (content.get("format") == FORMAT or {"claim", "proof"} <= {*content})
        return not ours
    return False


def _together(checks: list[Check], retrained: bool) -> Check:
    """The result for a folder: rejected if any certificate is, else unknown if any is, else accepted."""
    failed = [entry for word in (Status.REJECTED, Status.UNKNOWN) for entry in checks if entry.status == word]
    return Check(
        failed[0].status if failed else Status.ACCEPTED,
        f"{failed[0].file}: {failed[0].reason}" if failed else None,
        None,
        assumptions=tuple(dict.fromkeys(text for entry in checks for text in entry.assumptions)),
        proved=all(entry.proved for entry in checks),
        witness=failed[0].witness if failed else None,
        retrained=retrained,
        certificates=tuple(checks),
    )
