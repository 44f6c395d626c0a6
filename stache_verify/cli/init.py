"""`stache-verify init`."""

import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stache_verify.cli import options
from stache_verify.cli.output import working

_Source = Annotated[
    str, Argument(help="A Gymnasium id, an SB3 .zip or an .onnx file.", metavar="ENV_ID_OR_POLICY", show_default=False)
]
_Output = Annotated[Path | None, Option("-o", "--output", help="Write the file here, not to stdout.", metavar="FILE")]
_Env = Annotated[str | None, Option("--env", help="The environment that a policy was trained on.", metavar="ENV_ID")]
_EnvArgs = Annotated[
    list[str] | None, Option("--env-arg", help="An argument for gymnasium.make; repeatable.", metavar="KEY=VALUE")
]
_PolicyOutput = Annotated[
    str | None, Option("--policy-output", help="Which output of an ONNX file is the answer.", metavar="NAME")
]
_Plant = Annotated[bool, Option("--plant", help="Add the equations of a classic-control task, for proofs of its runs.")]
_States = Annotated[Path | None, Option("--states", help="Take the ranges and steps from this log.", metavar="LOG")]
_VecNormalize = Annotated[
    str | None, Option("--vecnormalize", help="The policy's statistics, to take ranges from its runs.", metavar="FILE")
]
_Mask = Annotated[
    str | None, Option("--mask", help="The policy's action mask, for those runs.", metavar="FILE.py:NAME")
]
_Rescale = Annotated[str | None, Option("--rescale-actions", help=options.RESCALE_HELP, metavar="LOW..HIGH")]
_Force = Annotated[bool, Option("--force", help="Replace the file if it exists.")]


def init(
    source: _Source,
    output: _Output = None,
    env: _Env = None,
    env_args: _EnvArgs = None,
    force: _Force = False,
    as_json: options.Json = False,
    policy_output: _PolicyOutput = None,
    plant: _Plant = False,
    states: _States = None,
    vecnormalize: _VecNormalize = None,
    mask: _Mask = None,
    rescale_actions: _Rescale = None,
) -> None:
    """Write a commented domain file for an environment or a policy."""
    from stache_verify.domains.arguments import parse_env_args
    from stache_verify.tasks.init import init as draft

    with working() as progress:
        arguments = parse_env_args(env_args)
        text = draft(
            source,
            output,
            env=env,
            env_args=arguments,
            force=force,
            policy_output=policy_output,
            plant=plant,
            states=states,
            vecnormalize=vecnormalize,
            mask=mask,
            rescale_actions=rescale_actions,
            progress=progress,
        )
    if output is not None:
        logging.getLogger("stache_verify").info(
            "Wrote %s. Check its ranges and steps, then pass it as --domain.", output
        )
    if as_json:
        print(json.dumps({"output": output and str(output), "text": text}))
    elif output is None:
        print(text, end="")
