from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from stache_verify.cli import options
from stache_verify.cli.output import finish, working


@options.with_inputs("black_box", "checkpoint", "workers", "ray")
def check(
    certificate: Annotated[Path, Argument(help="A certificate, or a folder of them.", metavar="CERTIFICATE")],
    policy: Annotated[list[str], Option("--policy", help=f"{options.POLICY_HELP} Once for each.", metavar="POLICY")],
    domain: Annotated[str | None, Option(help="The domain that it must be about.", metavar="DOMAIN")] = None,
    spec: Annotated[Path | None, Option(help="The properties that it must be about.", metavar="FILE")] = None,
    retrained: Annotated[
        bool, Option("--retrained", help="Ignore the hashes, and prove the guarantee afresh for this policy.")
    ] = False,
    as_json: options.Json = False,
    junit: options.JUnit = None,
    *,
    inputs: dict[str, Any],
) -> None:
    """Confirm a certificate with the independent checker, which needs no solver."""
    from stache_verify.tasks.check.task import check

    with working() as progress:
        result = check(certificate, tuple(policy), domain, spec=spec, retrained=retrained, progress=progress, **inputs)
    finish(result, as_json, junit=junit)
