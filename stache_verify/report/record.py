"""The record at the foot of a report: what it is about, what made it, and how to check it."""

import platform
from importlib import metadata

from stache_verify.claims.document import Json
from stache_verify.results.call import CERTIFICATE
from stache_verify.results.context import Context
from stache_verify.space.factor import Factor
from stache_verify.space.numbers import exact_text

_LISTED_VALUES = 12


def entries(context: Context) -> list[tuple[str, str]]:
    """A (heading, text) pair for each policy, for the domain, and for the software versions."""
    names = context.call.policies if context.call else ()
    if len(names) != len(context.policies):
        names = ("",) * len(context.policies)
    found = [("Policy", _policy(name, policy)) for name, policy in zip(names, context.policies, strict=True)]
    found.append(("Domain", _domain(context)))
    if valid := context.domain.space.valid_text:
        found.append(("Valid states", valid))
    versions = {"stache-verify": metadata.version("stache-verify"), "Python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("numpy", "gymnasium")}
    versions |= context.domain.origin.get("versions", {})
    return [*found, ("Versions", ", ".join(f"{name} {version}" for name, version in versions.items()))]


def commands(context: Context, certified: bool) -> list[tuple[str, str, str]]:
    """(heading, command, remark), for the commands that check the certificate and that repeat the run."""
    if (call := context.call) is None:
        return []
    remark = f"Python was given objects for {', '.join(call.stand_ins)}." if call.stand_ins else ""
    again = ("To run it again", call.again(), remark)
    if not certified:
        return [again]
    missing = "" if call.certificate else f"{CERTIFICATE} is what -o, or save_certificate, writes."
    return [("To check the certificate", call.check(), missing), again]


def factor_cells(factor: Factor) -> tuple[str, str, str, str | None]:
    """The factor's name, kind, values and step."""
    kind = "real" if factor.measured else factor.kind
    if factor.on_grid:
        ends = f"{exact_text(factor.low)} to {exact_text(factor.number(factor.size - 1))}"
        return factor.name, kind, ends, None if factor.stepless else exact_text(factor.step)
    listed = ", ".join(str(factor.value(code)) for code in range(min(factor.size, _LISTED_VALUES)))
    rest = f", and {factor.size - _LISTED_VALUES:,} more" if factor.size > _LISTED_VALUES else ""
    return factor.name, kind, listed + rest, None


def _policy(name: str, policy: Json) -> str:
    text = f"{policy['kind']}, {policy['encoding']} encoding, SHA-256 {policy['sha256']}."
    if not policy["pinned"]:
        text += " The hash does not cover what the policy loads."
    return f"{name}: {text}" if name else text


def _domain(context: Context) -> str:
    name, origin = context.domain.name, context.domain.origin
    if origin["source"] == "builtin":
        return ", ".join([f"{name}, built in", *(f"{key}={value}" for key, value in origin["arguments"].items())]) + "."
    if origin.get("sha256"):
        return f"{name}, from a Python file with SHA-256 {origin['sha256']}."
    return f"{name}, from {'a domain file' if origin['source'] == 'file' else 'Python'}."
