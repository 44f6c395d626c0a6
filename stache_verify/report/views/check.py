"""The checker's verdict, with the scope that it confirmed. It has a summary and no page."""

from stache_verify.report.document import Block, Document, Section, VerdictEntry, VerdictList
from stache_verify.report.text import badge, note, strong
from stache_verify.report.views.common import tally
from stache_verify.results.check import Check


def view(result: Check) -> Document:
    if not result.certificates:
        scope: Block = [*result.scope, *(note(f"Assumed: {text}") for text in result.assumptions)]
        opening: Block = [(badge(result.status), _remark(result)), Section("", scope)]
        return Document("Check", result.status, result.outcome[1], (), opening=opening)
    entries = [VerdictEntry(each.status, f"{each.file}{_remark(each)}", each.scope) for each in result.certificates]
    counts = tally([each.status for each in result.certificates], ("accepted", "rejected", "unknown")) + "."
    return Document("Check", result.status, counts, result.assumptions, opening=[VerdictList(entries), strong(counts)])


def _remark(result: Check) -> str:
    return "" if result.proved and not result.retrained else f": {result.outcome[1]}"
