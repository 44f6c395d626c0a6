"""The command line that reproduces a result, and the one that checks its certificate."""

import shlex
from dataclasses import dataclass

CERTIFICATE = "CERTIFICATE.json"
# Options that are given once for each policy.
FOR_EACH_POLICY = ("vecnormalize", "mask", "policy_output", "rescale_actions", "memory")

_FOR_CHECK = ("--domain", "--env-arg", "--encoding", "--lowest")  # options that `check` must be given again


@dataclass(frozen=True)
class CommandLine:
    command: str
    policies: tuple[str, ...]
    options: tuple[tuple[str, ...], ...]  # each is a flag, and its value if it takes one
    stand_ins: tuple[str, ...] = ()  # placeholders such as POLICY, where Python was given an object and not a file
    certificate: str | None = None  # the path to which the command wrote its certificate

    def again(self) -> str:
        return _line(self.command, self.policies, *self.options)

    def check(self) -> str:
        """The command that checks the certificate. For a diff of many policies, it names only the first and last."""
        policies: list[tuple[str, ...]] = [("--policy", policy) for policy in self.policies]
        flags = (f"--{keyword.replace('_', '-')}" for keyword in FOR_EACH_POLICY)
        groups = [policies, *([given for given in self.options if given[0] == flag] for flag in flags)]
        ends = groups if self.command == "prove" else [group[:1] + group[1:][-1:] for group in groups]
        own = [given for group in ends for given in group]
        wanted = (*_FOR_CHECK, "--spec") if self.command == "prove" else _FOR_CHECK
        shared = [given for given in self.options if given[0] in wanted]
        return _line("check", (self.certificate or CERTIFICATE,), *own, *shared)


def _line(command: str, *parts: tuple[str, ...]) -> str:
    return shlex.join(["stache-verify", command, *(word for part in parts for word in part)])
