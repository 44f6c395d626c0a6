"""`check`: confirm a certificate against the policy, with the independent checker."""

from typing import Any, Unpack

from stache_verify.certificate.document import Json
from stache_verify.certificate.property import load_properties
from stache_verify.checker.core import check_certificate
from stache_verify.domains.load import load_domain
from stache_verify.errors import InputError
from stache_verify.files import PathLike
from stache_verify.results.check import Check
from stache_verify.results.display import Certified
from stache_verify.tasks.inputs import Inputs, load_policies, start_budget


def check(
    certificate: PathLike | Json | Certified,
    policy: Any,
    domain: Any = None,
    *,
    spec: Any = None,
    **inputs: Unpack[Inputs],
) -> Check:
    """Accept or reject a certificate: a file, its JSON, or the result that holds it.

    For a certificate of `diff`, `policy` is a tuple of both. Give `domain` and `spec` to make sure that the
    certificate is about them; without, the result's `scope` says what it is about.
    """
    source = certificate.certificate if isinstance(certificate, Certified) else certificate
    if domain is None and (inputs.get("env_args") or inputs.get("encoding")):
        raise InputError("--env-arg and --encoding describe a domain. Give --domain too, or leave them out.")
    if inputs.get("checkpoint") is not None:
        raise InputError("A check asks the policy afresh, so it takes no checkpoint. Leave it out.")
    start_budget(inputs)
    if domain is not None:
        domain = load_domain(domain, env_args=inputs.get("env_args"), encoding=inputs.get("encoding"))
    described = None if spec is None else [prop.describe() for prop in load_properties(spec)]
    policies = load_policies(policy if isinstance(policy, tuple) else [policy], inputs)
    return check_certificate(source, policies, domain, described, start_budget(inputs))
