"""A diff in plain words, for every form of report."""

from stache_verify.report.wording import actions
from stache_verify.results.diff import ChangedState, Diff
from stache_verify.results.sentences import state_text


def headline(result: Diff) -> str:
    """How much changed, in a sentence."""
    if result.status == "same":
        if result.action_tolerance is not None:
            return "The policies agree within the action tolerance throughout."
        return "The policies take the same action throughout."
    if result.changed is not None:
        share = f" of {result.states:,} ({100 * result.changed / result.states:.3g}%)" if result.states else ""
        return f"The action changed in {result.changed:,}{share}."
    most = "" if result.changed_at_most in (None, result.states) else f"at most {result.changed_at_most:,}"
    if result.status == "changed":
        return f"The action changed in at least {result.changed_at_least:,}{most and ' and '}{most}: {result.reason}."
    return f"No change was found{most and ', and there are '}{most}, but the comparison is unfinished: {result.reason}."


def change_text(change: ChangedState, tolerance: actions.Amounts = None) -> str:
    return f"{state_text(change.state)}: {actions.change(change.old, change.new, tolerance)}"
