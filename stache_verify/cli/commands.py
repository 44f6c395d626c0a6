"""The commands: the flags of each, and the task that it runs. Each imports its task late, so that --help is quick."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from stache_verify.cli import flags
from stache_verify.cli.flags import REQUIRED, Flag, output_file, with_flags
from stache_verify.cli.output import Outputs, finish, log, work
from stache_verify.runtime.budget import Undecided
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.overwrites import will_write

_DECISION = (flags.POLICY, flags.DOMAIN, flags.STATE)
_SEARCH = (*flags.INPUTS, *flags.LONG_JOB)
_scope, _gate, _game, _effort = (partial(Flag, panel=panel) for panel in ("Scope", "Gates", "Game", "Effort"))


@with_flags(
    Flag("source", "ENV_ID_OR_POLICY", "A Gymnasium id, an SB3 .zip or an .onnx file.", default=REQUIRED),
    Flag("--env", "ENV_ID", "The environment that a policy was trained on."),
    flags.ENV_ARG._replace(panel=None),
    Flag("--force", None, "Replace the file if it exists."),
    Flag("--policy-output", "NAME", "Which output of an ONNX file is the answer."),
    Flag("--plant", None, "Add the equations of a classic-control task, for proofs of its runs."),
    Flag("--states", "LOG", "Take the ranges and steps from this log.", Path),
    Flag("--vecnormalize", "FILE", "The policy's statistics, to take ranges from its runs."),
    Flag("--mask", "FILE.py:NAME", "The policy's action mask, for those runs."),
    Flag("--rescale-actions", "LOW..HIGH", flags.RESCALE_HELP),
    output_file("-o --output", "Write the file here, not to stdout."),
    flags.JSON,
)
def init(outputs: Outputs, **given: Any) -> None:
    """Write a commented domain file for an environment or a policy."""
    from stache_verify.tasks.init import init

    path = outputs.get("output")
    text = work(init, output=path, **given)
    if path is not None:
        log.info(f"Wrote {path}. Check its ranges and steps, then pass it as --domain.")
    if "json" in outputs:
        print(json.dumps({"output": path and str(path), "text": text}))
    elif path is None:
        print(text, end="")


@with_flags(
    *_DECISION,
    Flag("--engine", "smt|bfs", "The CEGAR loop, or the paper's search.", default="smt"),
    Flag("--region/--no-region", None, "Map the whole region, or none. By default: within a budget."),
    Flag("--gap", "SHARE", "Narrow the bracket on a large region's size to this share."),
    Flag("--freeze", "F,..", "Hold these factors at the state's values.", list[str]),
    Flag("--target", "ACTION", "Count only this action as a change."),
    Flag("--tolerance", "F=X,..", "Prove the largest box around the unrounded state, in these scales."),
    flags.NO_CROSS_CHECK,
    flags.NO_ATTRIBUTION,
    flags.ACTION_TOLERANCE,
    flags.HISTORY,
    *flags.REPORTS,
    flags.CERTIFICATE,
    output_file("--smtlib", "Write the coverage query for a second solver."),
    *_SEARCH,
)
def explain(outputs: Outputs, engine: str, **given: Any) -> None:
    """Prove how far the nearest change of action is, list the counterfactuals and map the region."""
    from stache_verify.tasks.explain.task import explain, save_coverage_query

    if "tolerance" in given:
        given["smtlib"] = outputs.get("smtlib")  # passed only so that the task can refuse --smtlib with --tolerance
    result = work(explain, engine=engine.lower(), figures=will_write("report", "figure"), **given)
    finish(result, outputs, smtlib=partial(save_coverage_query, result))


@with_flags(
    *_DECISION,
    Flag("--reach", "N", "Count only states with each factor within so many steps of this one.", int),
    flags.NO_ATTRIBUTION,
    flags.ACTION_TOLERANCE,
    flags.HISTORY,
    *flags.REPORTS,
    flags.CERTIFICATE,
    *_SEARCH,
)
def why(outputs: Outputs, **given: Any) -> None:
    """Prove which sets of factors settle a decision, whatever the rest, and which can change it."""
    from stache_verify.tasks.why import why

    finish(work(why, **given), outputs)


@with_flags(
    Flag("certificate", "CERTIFICATE", "A certificate, or a folder of them.", Path, REQUIRED),
    Flag("--policy", "POLICY", f"{flags.POLICY_HELP} Once for each.", list[str], REQUIRED),
    Flag("--domain", "DOMAIN", "The domain that it must be about."),
    Flag("--spec", "FILE", "The properties that it must be about.", Path),
    Flag("--retrained", None, "Ignore the hashes, and prove the guarantee afresh for this policy."),
    flags.JSON,
    flags.JUNIT,
    *(flag for flag in flags.INPUTS if flag is not flags.BLACK_BOX),
)
def check(outputs: Outputs, policy: list[str], **given: Any) -> None:
    """Confirm a certificate with the independent checker, which needs no solver."""
    from stache_verify.tasks.check.task import check

    finish(work(check, policy=tuple(policy), **given), outputs)


@with_flags(
    *_DECISION,
    _game("--measure", "vanilla|cd|acd", "The action's score, its lead over one rival, or over all.", default="acd"),
    _game("--on", "q|v", "Score an action by Q, or by its successor's V.", default="q"),
    _game("--against", "ACTION", "The rival in cd; by default the runner-up."),
    _game("--action", "ACTION", "Explain this action, not the policy's."),
    _game("--control", "NAME", "The control to split; by default the first."),
    _game("--head", "NAME", "Explain this head's action, not all together."),
    _game(
        "--source",
        "SOURCE",
        "interventional or conditional describe the policy; resolve or retrain, the task (POLICY may be 'none').",
        default="interventional",
    ),
    _game("--baseline", "mean|zero", "The value with no factor seen.", default="mean"),
    _game("--background", "STATES", "reachable, valid, visited, or a log of states."),
    _game("--discount", "G", "For resolve and retrain.", float),
    _game("--group", "NAME=F,..", "Factors that play as one, or '*' for the rest; repeatable.", list[str]),
    _game("--indicator", None, "Attribute whether the policy takes the action; it then needs no scores."),
    _effort("--exact-up-to", "N", "Sample orders above this many players (12).", int),
    _effort("--orders", "N", "How many orders to sample (128).", int),
    _effort("--background-size", "N", "Sample a larger background down to this (10,000).", int),
    _effort("--bins", "N", "For a real-valued factor under conditional (10).", int),
    _effort("--sweeps", "N", "Of Q-learning under retrain (5,000).", int),
    _effort("--seed", "N", "Of all that is random (0).", int),
    flags.HISTORY,
    *flags.REPORTS,
    *flags.INPUTS,
)
def attribute(outputs: Outputs, policy: str, **given: Any) -> None:
    """Say which factors made a decision, by Counterfactual Shapley Values. Not certified."""
    from stache_verify.tasks.attribute import attribute

    groups: dict[str, str] = {}
    for text in given.pop("group", ()):
        name, equals, factors = (part.strip() for part in text.partition("="))
        if not name or name in groups:
            raise InputError(f"--group {text[:80]!r} needs a name of its own. Write it as position=row,col.")
        groups[name] = factors if equals else name
    result = work(attribute, None if policy.lower() == "none" else policy, groups=groups, **given)
    finish(result, outputs, "unknown" if result.reason else "passed")


@with_flags(
    Flag("policies", "POLICY", f"{flags.POLICY_HELP} Several only for VNN-LIB 2.0.", list[str], REQUIRED),
    Flag("--spec", "FILE", "The properties: TOML, or .vnnlib.", Path, REQUIRED),
    Flag("--domain", "DOMAIN", f"{flags.DOMAIN_HELP} VNN-LIB needs none."),
    Flag("--states", "LOG", "Count the rows of this log in each property's scope.", Path),
    Flag("--gap", "SHARE", "Bracket the share of each scope that fails, to within this."),
    Flag("--no-cross-check", None, "Do not enumerate the valid states as a second opinion."),
    *flags.REPORTS,
    flags.CERTIFICATE,
    flags.JUNIT,
    output_file("--violations", "Write the violating states, to retrain on: .csv, .jsonl or .json."),
    output_file("--vnn-result", "With VNN-LIB: write the competition's result file."),
    *_SEARCH,
)
def prove(outputs: Outputs, policies: list[str], spec: Path, domain: str | None = None, **given: Any) -> None:
    """Prove safety and liveness properties, in closed loop and under sensor noise, or find a trace that breaks them."""
    from stache_verify.claims.property import is_vnnlib
    from stache_verify.report.exports import vnn_result
    from stache_verify.tasks.prove import prove

    if "vnn_result" in outputs and not is_vnnlib(spec):
        raise InputError("--vnn-result answers a VNN-LIB file. Give a .vnnlib as --spec, or leave the flag out.")
    try:
        result = work(prove, policies, domain, spec, violations="violations" in outputs, **given)
    except Undecided as stop:
        if "vnn_result" in outputs:
            vnn_result.save_undecided(str(stop), outputs["vnn_result"])
        raise
    finish(result, outputs, vnn_result=partial(vnn_result.save, result, spec))


@with_flags(
    *_DECISION,
    Flag("--steps", "N", "Stop after this many steps.", int),
    Flag("--seed", "N", "Picks the trajectory where the dynamics are random.", int, default=0),
    Flag("--region/--no-region", None, "Map whole regions, or none. By default: within a budget."),
    flags.NO_CROSS_CHECK,
    flags.ACTION_TOLERANCE,
    *flags.REPORTS,
    *_SEARCH,
)
def tube(outputs: Outputs, **given: Any) -> None:
    """Follow the policy from a state, prove the radius and the region at each step, and point out the weakest."""
    from stache_verify.tasks.tube import tube

    finish(work(tube, **given), outputs)


@with_flags(
    flags.POLICY,
    flags.DOMAIN,
    _scope("--over", "SCOPE", "valid (the default), reachable or rollouts."),
    _scope("--states", "LOG", "The states of a log: CSV, JSON Lines, Parquet, HDF5, .npz, ...", Path),
    _scope("--env", "ID", "The Gymnasium id to roll out, and to price sensor errors in."),
    _scope("--episodes", "N", "How many to roll out (20).", int),
    _scope("--seed", "N", "Of the first episode (0).", int),
    _scope("--tolerance", "F=X,..", "Ask what these sensor errors can do in each row: vy=0.05,joint_*=0.01"),
    _scope("--freeze", "F,..", "Factors that never change."),
    flags.ACTION_TOLERANCE,
    _gate("--max-flippable", "SHARE", "Fail if --tolerance can flip more of the rows: 0.05 or 5%."),
    *flags.REPORTS,
    output_file("--csv", "Write a row for each state, or under --tolerance for each row."),
    flags.JUNIT,
    *_SEARCH,
)
def audit(outputs: Outputs, **given: Any) -> None:
    """Find the radius and the region of many states, rank the brittle ones, and compare a log with the policy."""
    from stache_verify.tasks.audit.task import audit

    if "over" in given:
        given["over"] = given["over"].strip().lower()
    if given.get("over") == "valid" and ("env" in given or "episodes" in given):
        raise InputError("--env and --episodes are for rollouts. Give --over rollouts, or leave them out.")
    result = work(audit, figures=will_write("report", "figure"), **given)
    finish(result, outputs, getattr(result, "outcome", None))  # only an audit under a tolerance has gates


@with_flags(
    flags.POLICY,
    flags.DOMAIN,
    Flag("--env", "ID", "The Gymnasium id to run, if the domain names none."),
    Flag("--episodes", "N", "How many to run (20).", int),
    Flag("--seed", "N", "Of the first episode (0).", int),
    Flag("--spec", "FILE", "Count the episodes that break these properties.", Path),
    Flag("--tolerance", "ERRORS", "Price the faults of these sensors: angle=0.02,x=0.1."),
    *flags.REPORTS,
    flags.JUNIT,
    *flags.INPUTS,
)
def simulate(outputs: Outputs, **given: Any) -> None:
    """Run the domain's plant or real environment, count failures, and price each sensor fault. Tested, not proved."""
    from stache_verify.tasks.simulate.task import simulate

    finish(work(simulate, **given), outputs)


@with_flags(
    Flag(
        "policies", "OLD NEW...", f"Two policies, or more in training order. {flags.POLICY_HELP}", list[str], REQUIRED
    ),
    flags.DOMAIN,
    _scope("--over", "SCOPE", "valid (the default), reachable, rollouts or reals."),
    _scope("--states", "LOG", "Compare on a log's rows, unrounded.", Path),
    _scope("--when", "EXPR", "Only the states that meet this."),
    _scope("--state", "STATE", "Follow this state's region across the policies."),
    _gate("--spec", "FILE", "Fail if any state newly violates a property.", Path),
    _gate("--max-changed", "FRACTION", "Fail if more of the scope changed."),
    _gate("--max-deviation", "X", "Fail if a control, or a score's lead, can move by more."),
    _gate("--max-return-drop", "X", "Fail if the mean return fell by more.", float),
    _gate("--env", "ID", "The environment to roll out; by default the domain's."),
    _gate("--episodes", "N", "Episodes for each policy; by default 20.", int),
    _gate("--seed", "N", "The first episode's seed; by default 0.", int),
    flags.ACTION_TOLERANCE,
    *flags.REPORTS,
    flags.CERTIFICATE,
    flags.JUNIT,
    *_SEARCH,
)
def diff(outputs: Outputs, policies: list[str], over: str | None = None, **given: Any) -> None:
    """Find where a retrained or exported policy acts differently, and gate it. Without a gate, a change is exit 1."""
    from stache_verify.tasks.diff.task import diff

    if len(policies) < 2:
        raise InputError("A diff needs two policies. Give the old one, then the new one.")
    result = work(diff, *policies, over=over and over.lower(), figures=will_write("report", "figure"), **given)
    if "output" in outputs and result.context.uncertified is not None:
        path = outputs.pop("output")
        log.warning(f"No certificate is written to {path}: {result.context.uncertified}")
    finish(result, outputs, result.outcome)
