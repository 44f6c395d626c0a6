from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from stache_verify.cli import options
from stache_verify.cli.output import finish, working


@options.with_inputs("black_box", "checkpoint")
def check(
    certificate: Annotated[Path, Argument(help="The certificate.", metavar="CERTIFICATE", show_default=False)],
    policy: Annotated[list[str], Option("--policy", help=f"{options.POLICY_HELP} Twice for a diff.", metavar="POLICY")],
    domain: Annotated[str | None, Option(help="The domain that it must be about.", metavar="DOMAIN")] = None,
    spec: Annotated[Path | None, Option(help="The properties that it must be about.", metavar="FILE")] = None,
    as_json: options.Json = False,
    *,
    inputs: dict[str, Any],
) -> None:
    """Confirm a certificate with the independent checker, which needs no solver."""
    from stache_verify.tasks.check import check

    with working() as progress:
        result = check(certificate, tuple(policy), domain, spec=spec, progress=progress, **inputs)
    finish(result, as_json)
