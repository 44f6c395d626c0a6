"""Results as JUnit XML. A violation is a failure; "unknown" is an error, so that no CI system takes it for a pass."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any
from xml.etree import ElementTree

from stache_verify.kernel.reading import counted
from stache_verify.report import record
from stache_verify.report.views import audit, diff, sensor_audit, simulation
from stache_verify.results.audit import Audit
from stache_verify.results.check import Check
from stache_verify.results.diff import Diff
from stache_verify.results.proof import Proof
from stache_verify.results.sensor_audit import SensorAudit
from stache_verify.results.sentences import finding, statement, witness_lines
from stache_verify.results.simulation import LABEL, Simulation
from stache_verify.runtime.files import PathLike, write_atomically

_TAGS = {"violated": "failure", "rejected": "failure", "changed": "failure", "failed": "failure", "unknown": "error"}
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class JUnitCase:
    name: str
    status: str
    message: str
    details: Sequence[str] = ()
    vacuous: bool = False  # it passes, but tested nothing, so a CI system shows it as skipped


@singledispatch
def cases(result: object) -> Iterator[JUnitCase]:
    """The test cases of a result. Each class of result registers its own version below."""
    raise TypeError(f"A {type(result).__name__} has no JUnit form.")


@cases.register
def _properties(result: Proof) -> Iterator[JUnitCase]:
    for prop, verdict in zip(result.context.spec, result.properties, strict=True):
        details = [statement(prop), verdict.scope, *(witness_lines(verdict.witness) if verdict.witness else ())]
        yield JUnitCase(verdict.name, verdict.status, finding(prop, verdict), details, bool(verdict.vacuous))


@cases.register
def _certificate(result: Check) -> Iterator[JUnitCase]:
    for each in result.certificates or [result]:
        name = each.file or f"{each.kind or 'the'} certificate"
        yield JUnitCase(name, *each.outcome, each.scope)


@cases.register
def _gates(result: Diff) -> Iterator[JUnitCase]:
    shown = [result.scope, diff.deviation_text(result), diff.estimate_text(result)]
    if result.witness and result.over != "reals":
        shown.append(f"Witness: {diff.change_text(result.witness, result.action_tolerance)}")
    shown.append(diff.largest_text(result))
    if not result.gates:
        name = "deviation" if result.over == "reals" else "same actions"
        yield JUnitCase(name, result.status, diff.count_text(result), shown)
    witnesses = {f"property: {change.name}": change.witness for change in result.properties}
    for gate in result.gates:
        failure = witnesses.get(gate.name)
        details = shown if gate.name in ("max-changed", "max-deviation") else witness_lines(failure) if failure else ()
        earlier = ((stage.policy, own) for stage in result.evolution[:-1] for own in stage.gates)
        series = [f"{policy}: {own.status}. {own.detail}" for policy, own in earlier if own.name == gate.name]
        yield JUnitCase(gate.name, gate.status, gate.detail, [*details, *series])


@cases.register
def _audit(result: Audit) -> Iterator[JUnitCase]:
    details = list(map(str, audit.facts(result)))
    radii = [bar for bar in audit.radius_bars(result) if bar.value]
    details += [f"Radius {bar.label}: {counted(int(bar.value), 'state')}" for bar in radii]
    return _audit_cases(result, "every state has its radius", audit.radius_text(result), details)


@cases.register
def _sensor_audit(result: SensorAudit) -> Iterator[JUnitCase]:
    """Without a gate, a flippable row is reported as a finding, and does not fail the test."""
    details = list(map(str, sensor_audit.facts(result)))
    for run in result.findings:
        details.append(f"{run.place}: {', '.join(sensor_audit.misreadings(run))}: {sensor_audit.change_text(run)}")
    name = "every row is stable or has a witness" if result.tolerance else "every row has a proved limit"
    finished, *compared = _audit_cases(result, name, sensor_audit.found_text(result), details)
    yield from [JUnitCase(gate.name, gate.status, gate.detail, details) for gate in result.gates] or [finished]
    yield from compared


def _audit_cases(result: Audit | SensorAudit, name: str, message: str, details: list[str]) -> Iterator[JUnitCase]:
    """One case for whether the audit finished, and one for the comparison with the logged actions."""
    status = "proved" if result.reason is None else "unknown"
    yield JUnitCase(name, status, message if result.reason is None else f"Unknown: {result.reason}. {message}", details)
    if result.log_mismatches is not None:
        status = "violated" if result.log_mismatches else status if result.uncompared else "proved"
        mismatches = list(map(audit.mismatch_text, result.mismatches))
        yield JUnitCase("the logged actions are the policy's", status, audit.log_text(result), mismatches)


@cases.register
def _simulation(result: Simulation) -> Iterator[JUnitCase]:
    faults = ["{}, {}: mean return {}".format(*simulation.fault_cells(fault)) for fault in result.faults]
    if result.reason is None:
        facts = " ".join(map(str, simulation.facts(result)))
        yield JUnitCase("episodes", "passed", f"{facts} This is {LABEL}.", faults)
    else:
        yield JUnitCase("episodes", "unknown", simulation.unfinished_text(result), faults)
    for prop, test in zip(result.context.spec, result.properties, strict=True):
        details = [statement(prop), simulation.failure_text(prop, test) if test.failures else ""]
        yield JUnitCase(test.name, test.status, f"{simulation.finding(prop, test)} This is {LABEL}.", details)


def save(result: object, path: PathLike) -> None:
    found, suite_name = list(cases(result)), f"stache-verify.{type(result).__name__.lower()}"
    tags = [_TAGS.get(case.status, "skipped" if case.vacuous else None) for case in found]
    counts: Any = {"failures": tags.count("failure"), "errors": tags.count("error"), "skipped": tags.count("skipped")}
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name=suite_name, tests=len(found), **counts)
    for case, tag in zip(found, tags, strict=True):
        element = _add(suite, "testcase", name=case.name, classname=suite_name)
        if tag == "skipped":
            _add(element, tag, case.details, message=case.message)
        elif tag:
            _add(element, tag, case.details, message=case.message, type=case.status)
        else:
            _add(element, "system-out", [case.message, *case.details])
    _add(suite, "system-out", _about(result))
    ElementTree.indent(root)
    xml = ElementTree.tostring(root, encoding="unicode")
    write_atomically(path, f'<?xml version="1.0" encoding="UTF-8"?>\n{xml}\n')


def _about(result: object) -> list[str]:
    lines = [f"Assumed: {text}" for text in getattr(result, "assumptions", ())]
    if (context := getattr(result, "context", None)) is None:
        return lines
    lines += [f"{heading}: {text}" for heading, text in record.entries(context)]
    for name, _, values, step in map(record.factor_cells, context.domain.space.factors):
        lines.append(f"Range of {name}: {values}" + ("" if step is None else f", in steps of {step}"))
    certified = bool(getattr(result, "certificate", None))
    return lines + [f"{heading}: {command}" for heading, command, _ in record.commands(context, certified)]


def _add(parent: ElementTree.Element, tag: str, lines: Sequence[str] = (), **attributes: object) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {key: _text(str(value)) for key, value in attributes.items()})
    element.text = _text("\n".join(filter(None, lines))) or None
    return element


def _text(text: str) -> str:
    """XML cannot hold control characters even as references, so they are spelt out."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
