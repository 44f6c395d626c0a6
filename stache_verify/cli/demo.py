import logging
from importlib import resources
from pathlib import Path
from typing import Annotated

from typer import Option

from stache_verify.cli.output import finish, working
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.files import require_writable, write_atomically

_STATE = "row=0,col=1,passenger=Y,destination=G"


def demo(folder: Annotated[Path, Option(help="Where its files go.", metavar="PATH")] = Path("stache-demo")) -> None:
    """Explain one decision of a small trained Taxi network, write the certificate and the report, and check it."""
    from stache_verify.report.terminal import show
    from stache_verify.tasks.check.task import check
    from stache_verify.tasks.explain.task import explain

    log = logging.getLogger("stache_verify")
    policy, certificate, report = (folder / name for name in ("taxi-dqn.zip", "certificate.json", "report.html"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the folder {folder}: {error.strerror}. Give another --folder.") from None
    for path in (policy, certificate, report):
        require_writable(path)
    network = (resources.files("stache_verify") / "data" / policy.name).read_bytes()
    if policy.exists() and policy.read_bytes() != network:
        raise InputError(f"{policy} exists and is not the demo's network. Give another --folder.")
    write_atomically(policy, network)

    log.info(f"$ stache-verify explain {policy} --domain Taxi-v4 --state {_STATE} -o {certificate} --report {report}")
    with working() as progress:
        result = explain(policy, "Taxi-v4", _STATE, progress=progress)
    show(result)
    result.save_certificate(certificate)
    result.save_report(report)
    log.info(f"\n$ stache-verify check {certificate} --policy {policy}")
    finish(check(certificate, policy), as_json=False)
