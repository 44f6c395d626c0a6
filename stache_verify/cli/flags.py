"""How a command declares its flags, and the flags that several commands share."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from stache_verify.runtime.overwrites import sparing_inputs

REQUIRED = inspect.Parameter.empty
_OUTPUT = "Output"


class Flag(NamedTuple):
    name: str  # such as "--max-queries" or "-o --output". A name without a dash is a positional argument
    metavar: str | None  # None for a switch
    help: str
    kind: Any = str
    default: Any = None
    panel: str | None = None  # the box of --help that lists it

    @property
    def keyword(self) -> str:
        return self.name.split()[-1].split("/")[0].lstrip("-").replace("-", "_")

    def parameter(self) -> inspect.Parameter:
        """The flag as the parameter of a function, which is how typer takes it."""
        shown: Any = {"help": self.help, "metavar": self.metavar, "rich_help_panel": self.panel}
        declared = typer.Option(*self.name.split(), **shown) if self.name[0] == "-" else typer.Argument(**shown)
        kind = Annotated[bool if self.metavar is None else self.kind, declared]  # type: ignore[valid-type]
        return inspect.Parameter(self.keyword, inspect.Parameter.KEYWORD_ONLY, default=self.default, annotation=kind)


def with_flags(*flags: Flag) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Decorate `command(outputs, **given)`, so that typer can run it and no output overwrites an input.

    The command gets only the flags that were given or have a default. Those of the "Output" panel are in the dict
    `outputs`. The others come as the keywords of its task, so `--no-attribution` is `attribution=False`.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**parsed: Any) -> None:
            present = [(flag, parsed[flag.keyword]) for flag in flags if parsed[flag.keyword] is not None]
            outputs = {flag.keyword: value for flag, value in present if flag.panel == _OUTPUT}
            if "figure" in outputs:
                from stache_verify.report.exports.figure_file import require_figure_path

                require_figure_path(outputs["figure"])
            with sparing_inputs(parsed):
                given = (_for_task(flag.keyword, value) for flag, value in present if flag.panel != _OUTPUT)
                command(outputs, **dict(given))

        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__signature__ = inspect.Signature([flag.parameter() for flag in flags])  # type: ignore[attr-defined]
        return run

    return decorate


def _for_task(keyword: str, value: Any) -> tuple[str, Any]:
    if keyword == "env_arg":
        from stache_verify.domains.arguments import parse_env_args

        return "env_args", parse_env_args(value)
    return (keyword.removeprefix("no_"), False) if keyword.startswith("no_") else (keyword, value)


def output_file(name: str, text: str) -> Flag:
    return Flag(name, "FILE", text, Path, panel=_OUTPUT)


POLICY_HELP = "An SB3 .zip, .onnx, torch export (.pt2), table (.npy, .npz, .csv) or file.py:name."
DOMAIN_HELP = "A built-in's Gymnasium id, a TOML file or file.py:name."
RESCALE_HELP = "The environment's range, for an agent trained under RescaleAction; or 'none'."

_policy, _budget = partial(Flag, panel="Policy"), partial(Flag, panel="Budget")

POLICY = Flag("policy", "POLICY", POLICY_HELP, default=REQUIRED)
DOMAIN = Flag("--domain", "DOMAIN", DOMAIN_HELP, default=REQUIRED)
STATE = Flag("--state", "STATE", "row=0,col=1,... or just the values: 0,1,...", default=REQUIRED)
ENV_ARG = Flag("--env-arg", "KEY=VALUE", "An argument for gymnasium.make; repeatable.", list[str], panel="Domain")
ACTION_TOLERANCE = _policy(
    "--action-tolerance",
    "C=X,..",
    "For controls: how far each may move before the action has changed. One number, or torque=0.2,...",
)
HISTORY = _policy(
    "--history", "LOG", "For a policy with memory: the episode's earlier rows, or 'none' for its first step."
)
BLACK_BOX = _policy("--black-box", None, "Never look at the weights.")
NO_CROSS_CHECK = Flag("--no-cross-check", None, "Do not run the other engine.")
NO_ATTRIBUTION = Flag("--no-attribution", None, "Attach no attribution.")

JSON = Flag("--json", None, "Print one JSON object on stdout.", panel=_OUTPUT)
CERTIFICATE = output_file("-o --output", "Write the certificate.")
JUNIT = output_file("--junit", "Write JUnit XML.")
REPORTS = (
    JSON,
    output_file("--report", "Write a self-contained HTML report."),
    output_file("--figure", "Write the main figure: .pdf, .svg or .png."),
)

# The flags in `INPUTS` and `LONG_JOB` become the keywords that `tasks.common.inputs.Inputs` lists.
INPUTS = (
    _policy("--vecnormalize", "FILE", "SB3's statistics, or 'none'.", list[str]),
    _policy("--mask", "FILE.py:NAME", "The function that gives the allowed actions.", list[str]),
    _policy("--policy-output", "NAME", "Which of several outputs to use.", list[str]),
    _policy("--rescale-actions", "LOW..HIGH", RESCALE_HELP, list[str]),
    _policy("--memory", "IN=OUT,..", "Pair state inputs with outputs: h_in=h_out,...", list[str]),
    _policy("--lowest", None, "The scores are costs: the action is the first lowest."),
    BLACK_BOX,
    ENV_ARG,
    Flag("--encoding", "NAME", "How a state becomes an observation.", panel="Domain"),
    _budget("--time", "SECONDS", "End after about this long, with what is proved.", float),
    _budget("--max-queries", "N", "Ask the policy about at most this many states.", int),
)
LONG_JOB = (
    _budget("--checkpoint", "FILE", "Keep finished work here, and resume from it.", Path),
    _budget("--workers", "N", "Spread a long job over this many processes; 1 for one core.", int),
    _budget("--ray", "ADDRESS", "Spread a long job over this Ray cluster."),
)
