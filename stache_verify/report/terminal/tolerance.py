"""The proved box around a raw reading."""

from rich.console import RenderableType

from stache_verify.report.terminal.explanation import summary
from stache_verify.report.terminal.steps import plain
from stache_verify.report.wording import actions
from stache_verify.report.wording.phrases import state_in_words
from stache_verify.results.readable import inward
from stache_verify.results.tolerance import Tolerance


def render(result: Tolerance) -> list[RenderableType]:
    rows: list[tuple[str, RenderableType]] = [
        ("Reading", state_in_words(result.state)),
        ("Action", plain(result.action, "bold")),
    ]
    if result.box is not None:
        extent = f"within {result.radius_at_least:g} × the scale of each sensor, all off at once"
        rows.append(("Holds", f"{extent}: over the whole range of each" if result.whole_range else extent))
        for name, ends in result.box.items():
            low, high = inward(*ends)
            rows.append(("", f"  {name} {low} to {high} (±{result.radius_at_least * result.scale[name]:.5g})"))
    if result.flip is not None:
        moved = ", ".join(f"{name} {result.flip['state'][name]:.7g}" for name in result.scale)
        outcome = actions.instead(result.action, result.flip["action"], result.action_tolerance)
        rows.append(("Flips", f"at {result.radius_at_most:.5g} × the scale: {moved}: {outcome}"))
    else:
        rows.append(("Flips", "none was found"))
    return summary(result.reason, rows, result.assumptions)
