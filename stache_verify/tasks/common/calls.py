"""From a task's arguments to its command line, for the report. A keyword and its flag have the same name."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from numbers import Number
from typing import Any, ParamSpec, TypeVar

import numpy as np

from stache_verify.results.call import FOR_EACH_POLICY, CommandLine
from stache_verify.runtime.overwrites import sparing_inputs
from stache_verify.tasks.common.inputs import one_task, sources_in

P = ParamSpec("P")
R = TypeVar("R")

_NOT_SHOWN = ("progress", "figures", "smtlib", "violations", "checkpoint", "workers", "ray")  # left out of the command
_FOR_EACH_KEY = {"env_args": "--env-arg", "groups": "--group"}
_FILES = ("domain", "spec", "states", "background", "history")


def recorded(task: Callable[P, R]) -> Callable[P, R]:
    """Decorate a task: run it in `one_task`, and store its command line and input files in the result's context."""
    signature = inspect.signature(task)

    @wraps(task)
    def recording(*arguments: P.args, **keywords: P.kwargs) -> R:
        with one_task(), sparing_inputs(keywords) as read:
            result: Any = task(*arguments, **keywords)
        given = dict(signature.bind(*arguments, **keywords).arguments)
        for name, value in given.pop("inputs", {}).items():
            given[name] = None if value is False else value
        defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
        chosen = {name: value for name, value in given.items() if not _is_default(value, defaults.get(name))}
        call = _CommandWriter().call(task.__name__, chosen)
        return replace(result, context=replace(result.context, call=call, input_files=frozenset(read)))

    return recording


def _is_default(value: Any, default: Any) -> bool:
    return value is None or (type(value) is type(default) and value == default)


class _CommandWriter:
    """Writes a call as a command line. A Python object becomes a placeholder like POLICY, listed in `stand_ins`."""

    def __init__(self) -> None:
        self.stand_ins: list[str] = []

    def call(self, command: str, given: dict[str, Any]) -> CommandLine:
        if command == "diff":
            named = given.pop("old", None), given.pop("new", None), given.get("domain")
            sources, given["domain"] = policies_and_domain(given.pop("policies", ()), *named)
        else:
            sources = sources_in(given.pop("policy", None))
        numbered = [f"POLICY{number}" for number in range(1, len(sources) + 1)] if sources[1:] else ["POLICY"]
        policies = tuple(self._file(source, name) for source, name in zip(sources, numbered, strict=True))
        options = [
            option for key, value in given.items() if key not in _NOT_SHOWN for option in self._flags(key, value)
        ]
        return CommandLine(command, policies, tuple(options), tuple(self.stand_ins))

    def _flags(self, keyword: str, value: Any) -> Iterator[tuple[str, ...]]:
        flag = f"--{keyword.replace('_', '-')}"
        if isinstance(value, bool | np.bool_) or (keyword == "lowest" and not isinstance(value, list | tuple)):
            yield (flag if value else f"--no-{flag[2:]}",)
        elif keyword == "lowest":  # a list. --lowest covers all policies, so a mixed list gets a placeholder
            if any(value):
                yield (flag,) if all(value) else (flag, self._file(value, "LOWEST"))
        elif keyword in FOR_EACH_POLICY:
            for each in value if isinstance(value, list | tuple) else [value]:
                yield flag, (self._value if keyword == "memory" else self._file)(each, keyword.upper())
        elif keyword in _FOR_EACH_KEY:
            for key, each in value.items():
                text = repr(each) if keyword == "env_args" and not isinstance(each, str) else self._value(each, key)
                yield _FOR_EACH_KEY[keyword], f"{key}={text}"
        elif keyword in _FILES:
            yield flag, self._file(value, keyword.upper())
        elif text := self._value(value, keyword):
            yield flag, text

    def _value(self, value: Any, name: str) -> str:
        if isinstance(value, Mapping):
            return ",".join(f"{key}={self._value(each, name)}" for key, each in value.items())
        if isinstance(value, set | frozenset):
            value = sorted(value)
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            return ",".join(self._value(each, name) for each in value)
        return str(value) if isinstance(value, Number | np.generic) else self._file(value, name.upper())

    def _file(self, source: Any, stand_in: str) -> str:
        if source is None or isinstance(source, str | os.PathLike):
            return "none" if source is None else os.fspath(source)
        self.stand_ins.append(stand_in)
        return stand_in


def policies_and_domain(given: Sequence[Any], old: Any, new: Any, domain: Any) -> tuple[list[Any], Any]:
    """`diff` takes its policies by position, by name or as one list. The domain comes last, unless it is named."""
    listed = list(given)
    if domain is None and listed:
        domain = listed.pop()
    listed = [*([] if old is None else [old]), *listed, *([] if new is None else [new])]
    if len(listed) == 1 and isinstance(listed[0], list | tuple):
        listed = list(listed[0])
    return listed, domain
