"""Certificates and property files as pytest tests. docs/guide/ci.md describes the options.

Every pytest run on a machine that has this package loads this module. So it imports nothing else of ours, and adds
no hook to collection, until it is configured. It must load under an old pytest too, which lacks some of the types
that the annotations name.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from stache_verify.results.proof import Proof
    from stache_verify.tasks.check.task import Against

# Each NAME is both an ini option stache_NAME, with one value per line, and a flag --stache-NAME that overrides it.
_OPTIONS = {
    "certificates": "certificate files, or folders of them, to check",
    "properties": "property files, or folders of them, to prove",
    "policy": "the policy; for certificates of a diff, the old one and then the new",
    "domain": "the domain: needed for properties, and compared with each certificate's",
    "vecnormalize": "SB3's statistics, or 'none', for each policy",
    "mask": "the function that gives the allowed actions, for each policy",
    "policy_output": "which of several outputs to use, for each policy",
    "rescale_actions": "the environment's range, LOW..HIGH, under RescaleAction, or 'none', for each policy",
    "memory": "IN=OUT pairs of state inputs and outputs, or 'none', for each policy",
    "env_arg": "KEY=VALUE for gymnasium.make",
    "encoding": "how a state becomes an observation",
    "time": "seconds for each file, after which its tests fail as undecided",
}
_PER_POLICY = ("vecnormalize", "mask", "policy_output", "rescale_actions", "memory")
_SWITCHES = {
    "retrained": "ignore the certificates' hashes, and prove their guarantees afresh for the policy",
    "lowest": "the policy's scores are costs: its action is the first lowest",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("stache-verify")
    for name, text in _OPTIONS.items():
        group.addoption(f"--stache-{name.replace('_', '-')}", action="append", metavar="VALUE", help=text)
        parser.addini(f"stache_{name}", text, type="linelist")
    for name, text in _SWITCHES.items():
        group.addoption(f"--stache-{name}", action="store_true", help=text)
        parser.addini(f"stache_{name}", text, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    settings = _Settings(config)
    if settings.values("certificates") or settings.values("properties"):
        if getattr(pytest, "version_tuple", (0,)) < (7, 2):
            raise pytest.UsageError(f"stache-verify needs pytest 7.2 or later, not {pytest.__version__}. Upgrade it.")
        config.addinivalue_line("markers", "stache_verify: a certificate, or a property of the policy")
        config.pluginmanager.register(_Collection(settings), "stache-verify-collection")
    elif config.getoption("stache_policy") or config.getoption("stache_retrained"):
        raise pytest.UsageError("stache-verify has nothing to test. Give --stache-certificates or --stache-properties.")


class _Settings:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def values(self, name: str) -> list[str]:
        return list(self.config.getoption(f"stache_{name}") or self.config.getini(f"stache_{name}"))

    def is_on(self, name: str) -> bool:
        return bool(self.config.getoption(f"stache_{name}") or self.config.getini(f"stache_{name}"))

    def last(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    def base(self, name: str) -> Path:
        """Where relative paths start: the current folder for a flag, and the ini file's folder for an ini option."""
        if self.config.getoption(f"stache_{name}") or self.config.inipath is None:
            return self.config.invocation_params.dir
        return self.config.inipath.parent

    def sources(self, name: str) -> list[str]:
        """The option's values, with files as full paths. Other words, such as a built-in's id, stay as they are."""
        base = self.base(name)
        named = ((text, text.rpartition(".py:")[0] + ".py" if ".py:" in text else text) for text in self.values(name))
        return [str(base / text) if (base / file).is_file() else text for text, file in named]

    @property
    def domain(self) -> str | None:
        return next(reversed(self.sources("domain")), None)

    @cached_property
    def inputs(self) -> Any:
        from stache_verify.domains.arguments import parse_env_args
        from stache_verify.space.numbers import exact

        seconds = self.last("time")
        return {
            **{name: self.sources(name) for name in _PER_POLICY},
            "env_args": parse_env_args(self.values("env_arg")) or None,
            "encoding": self.last("encoding"),
            "lowest": self.is_on("lowest"),
            "time": None if seconds is None else float(exact(seconds, "stache_time")),
        }

    @cached_property
    def against(self) -> Against:
        from stache_verify.tasks.check.task import Against

        return Against.load(tuple(self.sources("policy")), self.domain, None, self.is_on("retrained"), self.inputs)


class _Collection:
    def __init__(self, settings: _Settings) -> None:
        self.settings, self.collected = settings, set[Path]()
        if not settings.values("policy"):
            raise pytest.UsageError("stache-verify needs a policy. Set stache_policy, or give --stache-policy.")
        if settings.values("properties") and settings.domain is None:
            raise pytest.UsageError("Property files need a domain. Set stache_domain, or give --stache-domain.")

    @cached_property
    def files(self) -> dict[Path, str]:
        """Each configured file, with the option that names it."""
        return {
            file: name
            for name in ("certificates", "properties")
            for text in self.settings.values(name)
            for file in _files(Path(os.path.abspath(self.settings.base(name) / text)), name)
        }

    def pytest_sessionstart(self) -> None:
        _ = self.files  # list the files now, so that a wrong path is a usage error and not a run with fewer tests

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        return self._collector(parent, file_path) if file_path in self.files else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Add the configured files that pytest did not collect, unless the user chose other tests by their paths."""
        config = session.config
        for path, name in self.files.items():
            wanted = config.args_source != pytest.Config.ArgsSource.ARGS or config.getoption(f"stache_{name}")
            if wanted and path not in self.collected:
                inside = path.is_relative_to(config.rootpath)
                nodeid = (path.relative_to(config.rootpath) if inside else path).as_posix()
                items += session.genitems(self._collector(session, path, nodeid=nodeid))

    def _collector(self, parent: pytest.Collector, path: Path, **named: Any) -> pytest.File:
        kind = CertificateFile if self.files[path] == "certificates" else PropertyFile
        collector = kind.from_parent(parent, path=path, **named)
        collector.settings, collector.collected = self.settings, self.collected
        return collector


def _files(path: Path, name: str) -> list[Path]:
    from stache_verify.runtime.errors import InputError
    from stache_verify.tasks.check.task import certificates_in

    if path.is_file():
        return [path]
    try:
        if not path.is_dir():
            raise InputError(f"There is no file or folder {path}. Correct the path.")
        return certificates_in(path) if name == "certificates" else _property_files(path)
    except InputError as error:
        raise pytest.UsageError(f"stache_{name}: {error}") from None


def _property_files(folder: Path) -> list[Path]:
    from stache_verify.runtime.errors import InputError
    from stache_verify.runtime.files import read_toml

    def is_other(path: Path) -> bool:
        """Whether to skip the file. A damaged TOML file is kept, so that its test fails."""
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if hidden or path.suffix.lower() != ".toml" or path.name == "pyproject.toml" or path.is_dir():
            return True
        try:
            return read_toml(path, "property file").keys() & {"factor", "property"} == {"factor"}
        except InputError:
            return False

    if not (found := [path for path in sorted(folder.rglob("*")) if not is_other(path)]):
        raise InputError(f"The folder {folder} holds no property file (.toml). Write one, or give another.")
    return found


class _File(pytest.File):
    settings: _Settings
    collected: set[Path]


class CertificateFile(_File):
    def collect(self) -> Iterator[pytest.Item]:
        self.collected.add(self.path)
        yield CertificateTest.from_parent(self, name="certificate")


class PropertyFile(_File):
    def collect(self) -> Iterator[pytest.Item]:
        from stache_verify.claims.property import load_properties
        from stache_verify.runtime.errors import InputError

        self.collected.add(self.path)
        try:
            names = [prop.name for prop in load_properties(self.path)]
        except InputError:
            names = ["properties"]  # this test fails with the same error, and the other files still run
        return (PropertyItem.from_parent(self, name=name) for name in names)

    @cached_property
    def proof(self) -> Proof:
        """One proof for all the file's properties, since they can share the search for reachable states."""
        from stache_verify.tasks.prove import prove

        inputs = {key: value[-1:] if key in _PER_POLICY else value for key, value in self.settings.inputs.items()}
        return prove(self.settings.sources("policy")[-1], self.settings.domain, self.path, **inputs)


class _Test(pytest.Item):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.file = arguments["parent"]
        self.add_marker("stache_verify")

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        from stache_verify.runtime.errors import StacheError

        ours = isinstance(excinfo.value, StacheError | pytest.fail.Exception)
        return str(excinfo.value) if ours else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}: {self.name}"


class CertificateTest(_Test):
    def runtest(self) -> None:
        from stache_verify.tasks.common.inputs import start_budget

        result = self.file.settings.against.check_among(self.path, budget := start_budget(self.file.settings.inputs))
        if budget.interrupted:
            raise KeyboardInterrupt
        if not result.proved:
            pytest.fail("\n".join(["{}: {}".format(*result.outcome), *result.scope]))


class PropertyItem(_Test):
    def runtest(self) -> None:
        from stache_verify.report.exports.junit import cases

        proof = self.file.proof
        case, verdict = next(
            pair for pair in zip(cases(proof), proof.properties, strict=True) if pair[0].name == self.name
        )
        if verdict.reason == "interrupted":
            raise KeyboardInterrupt
        if verdict.status != "proved":
            pytest.fail("\n".join([f"{verdict.status}: {case.message}", *case.details]))
        if verdict.vacuous:
            self.warn(UserWarning(f"The property {self.name!r} is vacuous: `when` holds nowhere in its scope."))
        elif verdict.vacuous is None:
            self.warn(UserWarning(f"The property {self.name!r} may be vacuous: `when` was not shown to hold anywhere."))
