"""The flags that commands share. Each is declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from stache_verify.cli.output import figure_path

_POLICY, _DOMAIN, _BUDGET, _OUTPUT = "Policy", "Domain", "Budget", "Output"

POLICY_HELP = "An SB3 .zip, .onnx, torch export (.pt2), table (.npy, .npz, .csv) or file.py:name."
DOMAIN_HELP = "A built-in's Gymnasium id, a TOML file or file.py:name."
RESCALE_HELP = "The environment's range, for an agent trained under RescaleAction; or 'none'."

Policy = Annotated[str, Argument(help=POLICY_HELP, metavar="POLICY", show_default=False)]
Domain = Annotated[str, Option("--domain", help=DOMAIN_HELP, metavar="DOMAIN", show_default=False)]
State = Annotated[
    str, Option("--state", help="row=0,col=1,... or just the values: 0,1,...", metavar="STATE", show_default=False)
]


def flag(panel: str | None, metavar: str | None, text: str, *names: str) -> Any:
    """An option whose default is not shown. --help lists it under `panel`. Without `names`, its parameter names it."""
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


_TOLERANCE_HELP = "For controls: how far each may move before the action has changed. One number, or torque=0.2,..."
ActionTolerance = Annotated[str | None, flag(_POLICY, "C=X,..", _TOLERANCE_HELP)]
_HISTORY_HELP = "For a policy with memory: the episode's earlier rows, or 'none' for its first step."
History = Annotated[str | None, flag(_POLICY, "LOG", _HISTORY_HELP)]
NoCrossCheck = Annotated[bool, Option("--no-cross-check", help="Do not run the other engine.")]
NoAttribution = Annotated[bool, Option("--no-attribution", help="Attach no attribution.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.", rich_help_panel=_OUTPUT)]
Certificate = Annotated[Path | None, flag(_OUTPUT, "FILE", "Write the certificate.", "-o", "--output")]
Report = Annotated[Path | None, flag(_OUTPUT, "FILE", "Write a self-contained HTML report.")]
Figure = Annotated[
    Path | None,
    Option(
        "--figure",
        help="Write the main figure: .pdf, .svg or .png.",
        metavar="FILE",
        rich_help_panel=_OUTPUT,
        callback=figure_path,
    ),
]
JUnit = Annotated[Path | None, Option("--junit", help="Write JUnit XML.", metavar="FILE", rich_help_panel=_OUTPUT)]

# For each keyword of tasks.common.inputs.Inputs, the flag that fills it: (type, flag, help, metavar, panel).
_SHARED: dict[str, tuple[Any, str, str, str | None, str]] = {
    "vecnormalize": (list[str] | None, "--vecnormalize", "SB3's statistics, or 'none'.", "FILE", _POLICY),
    "mask": (list[str] | None, "--mask", "The function that gives the allowed actions.", "FILE.py:NAME", _POLICY),
    "policy_output": (list[str] | None, "--policy-output", "Which of several outputs to use.", "NAME", _POLICY),
    "rescale_actions": (list[str] | None, "--rescale-actions", RESCALE_HELP, "LOW..HIGH", _POLICY),
    "memory": (list[str] | None, "--memory", "Pair state inputs with outputs: h_in=h_out,...", "IN=OUT,..", _POLICY),
    "lowest": (bool, "--lowest", "The scores are costs: the action is the first lowest.", None, _POLICY),
    "black_box": (bool, "--black-box", "Never look at the weights.", None, _POLICY),
    "env_args": (list[str] | None, "--env-arg", "An argument for gymnasium.make; repeatable.", "KEY=VALUE", _DOMAIN),
    "encoding": (str | None, "--encoding", "How a state becomes an observation.", "NAME", _DOMAIN),
    "time": (float | None, "--time", "End after about this long, with what is proved.", "SECONDS", _BUDGET),
    "max_queries": (int | None, "--max-queries", "Ask the policy about at most this many states.", "N", _BUDGET),
    "checkpoint": (Path | None, "--checkpoint", "Keep finished work here, and resume from it.", "FILE", _BUDGET),
    "workers": (int | None, "--workers", "Spread a long job over this many processes; 1 for one core.", "N", _BUDGET),
    "ray": (str | None, "--ray", "Spread a long job over this Ray cluster.", "ADDRESS", _BUDGET),
}


def with_inputs(*without: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the shared flags, less those named. It gets them as one dict, in its parameter `inputs`."""
    keywords = [keyword for keyword in _SHARED if keyword not in without]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_flags(**arguments: Any) -> None:
            inputs = {keyword: arguments.pop(keyword) for keyword in keywords}
            if inputs.get("env_args"):
                from stache_verify.domains.arguments import parse_env_args

                inputs["env_args"] = parse_env_args(inputs["env_args"])
            command(**arguments, inputs=inputs)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != "inputs"]
        parameters = [*own, *map(_parameter, keywords)]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate


def _parameter(keyword: str) -> inspect.Parameter:
    kind, name, text, metavar, panel = _SHARED[keyword]
    annotation = Annotated[kind, flag(panel, metavar, text, name)]  # type: ignore[valid-type]
    default = False if kind is bool else None
    return inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
