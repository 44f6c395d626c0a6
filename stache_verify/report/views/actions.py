"""Actions in words. An action is one choice, a choice for each of several heads, or the values of real controls."""

from collections.abc import Mapping

from stache_verify.claims.subject import Action
from stache_verify.report.text import clip

Amounts = Mapping[str, float] | None  # a result's `action_tolerance`; None unless the policy has controls


def another(tolerance: Amounts) -> str:
    """What counts as a change, in words: "another action", or a control that moves beyond its tolerance."""
    if tolerance is None:
        return "another action"
    if len(set(tolerance.values())) > 1:
        return "a change in a control beyond its tolerance"
    name, amount = next(iter(tolerance.items()))
    return f"a change in {name if len(tolerance) == 1 else 'a control'} of more than {amount:g}"


def nowhere(tolerance: Amounts, states: str = "valid state", change: str | None = None) -> str:
    return f"no {states} {'takes' if tolerance is None else 'has'} {change or another(tolerance)}"


def instead(old: Action, new: Action, tolerance: Amounts) -> str:
    """The new action as text. For heads or controls it names only those that changed: "torque=1.66 (-0.266)"."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return str(new)
    if tolerance is None:
        return ", ".join(f"{name}={new[name]}" for name in _changed(old, new, None))
    changed = _changed(old, new, tolerance)
    return ", ".join(f"{name}={new[name]:z.6g} ({new[name] - old[name]:+.4g})" for name in changed)


def quoted(action: Action) -> str:
    """The action as it is written within a sentence."""
    if isinstance(action, dict):
        return clip(action, 120)
    return f"“{clip(action, 60)}”" if isinstance(action, str) else f"action {action}"


def change(old: Action, new: Action, tolerance: Amounts) -> str:
    """A change of action: "left → right". For heads or controls, only those that changed: "torque 1.93 → 1.66"."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return f"{old} → {new}" if tolerance is None else str(new)  # for controls, `new` reads like "higher torque"
    style = "" if tolerance is None else "z.6g"
    return ", ".join(f"{name} {old[name]:{style}} → {new[name]:{style}}" for name in _changed(old, new, tolerance))


def _changed(old: Mapping[str, float], new: Mapping[str, float], tolerance: Amounts) -> list[str]:
    """The heads or controls that changed. If rounding hides which control passed its tolerance, all that differ."""
    differing = [name for name in old if old[name] != new[name]]
    beyond = [name for name in differing if tolerance is not None and abs(new[name] - old[name]) > tolerance[name]]
    return beyond or differing or list(old)
