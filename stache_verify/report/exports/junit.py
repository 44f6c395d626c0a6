"""Results as JUnit XML. A violation is a failure; "unknown" is an error, so that no CI system takes it for a pass."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import singledispatch
from xml.etree import ElementTree

from stache_verify.report.wording import audit_phrases, record, sensor_phrases, simulation_phrases
from stache_verify.report.wording.changes import change_text, headline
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
class Case:
    name: str
    status: str
    message: str
    details: Sequence[str] = ()


@singledispatch
def cases(result: object) -> Iterator[Case]:
    """The test cases of a result. Register one such function for each class of result."""
    raise TypeError(f"A {type(result).__name__} has no JUnit form.")


@cases.register
def _properties(result: Proof) -> Iterator[Case]:
    for prop, verdict in zip(result.context.spec, result.properties, strict=True):
        details = [statement(prop), verdict.scope, *(witness_lines(verdict.witness) if verdict.witness else ())]
        yield Case(verdict.name, verdict.status, finding(prop, verdict), details)


@cases.register
def _certificate(result: Check) -> Iterator[Case]:
    for each in result.certificates or [result]:
        name = each.file or f"{each.kind or 'the'} certificate"
        yield Case(name, *each.outcome, each.scope)


@cases.register
def _gates(result: Diff) -> Iterator[Case]:
    shown = [result.scope]
    if result.witness:
        shown.append(f"Witness: {change_text(result.witness, result.action_tolerance)}")
    if not result.gates:
        yield Case("same actions", result.status, headline(result), shown)
    witnesses = {f"property: {change.name}": change.witness for change in result.properties}
    for gate in result.gates:
        witness = witnesses.get(gate.name)
        details = shown if gate.name == "max-changed" else [*witness_lines(witness)] if witness else ()
        yield Case(gate.name, gate.status, gate.detail, details)


@cases.register
def _audit(result: Audit) -> Iterator[Case]:
    return (Case(*parts) for parts in audit_phrases.checks(result))


@cases.register
def _simulation(result: Simulation) -> Iterator[Case]:
    faults = ["{}, {}: mean return {}".format(*simulation_phrases.fault_cells(fault)) for fault in result.faults]
    if result.reason is None:
        yield Case("episodes", "passed", f"{simulation_phrases.return_text(result)} This is {LABEL}.", faults)
    else:
        yield Case("episodes", "unknown", simulation_phrases.unfinished_text(result), faults)
    for prop, test in zip(result.context.spec, result.properties, strict=True):
        details = [statement(prop), simulation_phrases.failure_text(prop, test) if test.failures else ""]
        yield Case(test.name, test.status, f"{simulation_phrases.finding(prop, test)} This is {LABEL}.", details)


@cases.register
def _sensor_audit(result: SensorAudit) -> Iterator[Case]:
    return (Case(*parts) for parts in sensor_phrases.checks(result))


def save(result: object, path: PathLike) -> None:
    found, suite_name = list(cases(result)), f"stache-verify.{type(result).__name__.lower()}"
    tags = [_TAGS.get(case.status) for case in found]
    counts = {"tests": len(found), "failures": tags.count("failure"), "errors": tags.count("error"), "skipped": 0}
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name=suite_name, **{key: str(count) for key, count in counts.items()})
    for case, tag in zip(found, tags, strict=True):
        element = _add(suite, "testcase", name=case.name, classname=suite_name)
        if tag:
            _add(element, tag, case.details, message=case.message, type=str(case.status))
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


def _add(parent: ElementTree.Element, tag: str, lines: Sequence[str] = (), **attributes: str) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {key: _text(value) for key, value in attributes.items()})
    element.text = _text("\n".join(filter(None, lines))) or None
    return element


def _text(text: str) -> str:
    """XML cannot hold control characters even as references, so they are spelt out."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
