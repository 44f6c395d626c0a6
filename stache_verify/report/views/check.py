"""The checker's verdict, with the scope that it confirmed. It has a summary and no page."""

from collections import Counter

from stache_verify.report.document import Block, Document, Section, VerdictEntry, VerdictList, badge, note, strong
from stache_verify.results.check import Check


def view(result: Check) -> Document:
    if not result.certificates:
        scope: Block = [*result.scope, *(note(f"Assumed: {text}") for text in result.assumptions)]
        opening: Block = [(badge(result.status), _remark(result)), Section("", scope)]
        return Document("Check", result.status, result.outcome[1], (), opening=opening)
    entries = [VerdictEntry(each.status, f"{each.file}{_remark(each)}", each.scope) for each in result.certificates]
    counts = Counter(each.status.value for each in result.certificates)
    tally = ", ".join(f"{counts[word]:,} {word}" for word in ("accepted", "rejected", "unknown") if counts[word]) + "."
    return Document("Check", result.status, tally, result.assumptions, opening=[VerdictList(entries), strong(tally)])


def _remark(result: Check) -> str:
    return "" if result.proved and not result.retrained else f": {result.outcome[1]}"
