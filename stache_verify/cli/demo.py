"""`stache-verify demo`: a first run that needs no file of the user's."""

from importlib import resources
from pathlib import Path

from stache_verify.cli.flags import Flag, with_flags
from stache_verify.cli.output import Outputs, finish, log, work
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.overwrites import require_writable

_STATE = "row=0,col=1,passenger=Y,destination=G"


@with_flags(Flag("--folder", "PATH", "Where its files go.", Path, Path("stache-demo")))
def demo(outputs: Outputs, folder: Path) -> None:
    """Explain one decision of a small trained Taxi network, write the certificate and the report, and check it."""
    from stache_verify.report.terminal import show
    from stache_verify.runtime.files import write_atomically
    from stache_verify.tasks.check.task import check
    from stache_verify.tasks.explain.task import explain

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
    result = work(explain, policy, "Taxi-v4", _STATE)
    show(result)
    result.save_certificate(certificate)
    result.save_report(report)
    log.info(f"\n$ stache-verify check {certificate} --policy {policy}")
    finish(check(certificate, policy), outputs)
