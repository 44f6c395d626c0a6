"""The variables of a VNN-LIB file: X_i and Y_i in version 1.0, and the entries of each network's tensors in 2.0.

Entry i of the tensor T, counted row by row, gets the name T_i. Hidden tensors count as outputs.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from stache_verify.claims.vnnlib.syntax import SExpression, indexed, refuse
from stache_verify.runtime import limits
from stache_verify.runtime.errors import InputError

_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,8})", re.ASCII)
_WHOLE = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_INPUT_TYPES = ("float32", "real", "Real", *_WHOLE)
_ROLES = {"declare-input": "input", "declare-hidden": "hidden", "declare-output": "output"}


class DeclaredTensor(NamedTuple):
    name: str
    role: str  # "input", "hidden" or "output"
    dtype: str
    shape: tuple[int, ...]
    onnx_name: str | None  # a hidden tensor's name in the ONNX file

    @property
    def variables(self) -> list[str]:
        return [f"{self.name}_{i}" for i in range(math.prod(self.shape))]


class DeclaredNetwork(NamedTuple):
    name: str
    tensors: list[DeclaredTensor]
    equal_to: str | None  # the earlier network that must be the same file

    def of_role(self, *roles: str) -> list[DeclaredTensor]:
        return [tensor for tensor in self.tensors if tensor.role in roles]


class Declarations:
    def __init__(self) -> None:
        self.version = 1
        self.networks: dict[str, DeclaredNetwork] = {}
        self.inputs: dict[str, int] = {}  # the line on which each is declared
        self.outputs: dict[str, int] = {}
        self.whole: set[str] = set()  # the inputs that are integers
        self._tensors: dict[str, DeclaredTensor] = {}

    def read(self, command: SExpression) -> bool:
        """Record the command if it is a declaration, and return whether it was one."""
        if command.head == "vnnlib-version":
            stated = "".join(part.word or "" for part in command.parts[1:])
            if not re.fullmatch(r"<2\.\d+>", stated) or self.inputs or self.outputs:
                refuse(command.line, "only VNN-LIB 1.0 and 2.0 are read. Start with (vnnlib-version <2.0>).")
            self.version = 2
        elif command.head == "declare-const":
            self._constant(command)
        elif command.head == "declare-network":
            self._network(command)
        else:
            return False
        return True

    def in_order(self) -> tuple[list[str], list[str]]:
        """The names of the input variables and of the output variables, each in order."""
        if self.version == 1:
            return _numbered("X", self.inputs), _numbered("Y", self.outputs)
        if not self.networks:
            raise InputError("It declares no network. Add (declare-network f (declare-input X float32 [5]) ...).")
        return list(self.inputs), list(self.outputs)

    def variable(self, term: SExpression) -> str:
        """The name of the variable that a word stands for."""
        word = term.word or ""
        if self.version == 1 and (word in self.inputs or word in self.outputs):
            return word
        name, place = indexed(word) or ("", ())
        if (tensor := self._tensors.get(name)) is None:
            refuse(term.line, f"{word[:40]!r} is neither a number nor declared above. Declare it first.")
        if len(place) != len(tensor.shape) or any(i >= size for i, size in zip(place, tensor.shape, strict=True)):
            shape = list(tensor.shape)
            refuse(term.line, f"{word[:40]} is no entry of the shape {shape}. Give an index from 0 for each axis.")
        return f"{name}_{np.ravel_multi_index(place, tensor.shape) if place else 0}"

    def spelling(self, variable: str) -> str:
        """The variable's name as the file writes it, such as X[0, 1] for our X_1."""
        name, _, entry = variable.rpartition("_")
        if (tensor := self._tensors.get(name)) is None:
            return variable
        return f"{name}{list(map(int, np.unravel_index(int(entry), tensor.shape)))}" if tensor.shape else name

    def _constant(self, command: SExpression) -> None:
        words = [part.word or "" for part in command.parts]
        if self.version > 1:
            refuse(command.line, "VNN-LIB 2.0 has no declare-const. Declare tensors inside a declare-network.")
        if len(words) != 3 or not _VARIABLE.fullmatch(words[1]) or words[2] != "Real":
            refuse(command.line, "declare an input as (declare-const X_0 Real), and an output as Y_0 likewise.")
        declared = self._with_room(command.line, words[1], words[1][0] == "X", int(words[1][2:]) + 1)
        if declared.setdefault(words[1], command.line) != command.line:
            refuse(command.line, f"{words[1]} is declared twice. Remove this line.")

    def _with_room(self, line: int, name: str, is_input: bool, count: int) -> dict[str, int]:
        """The declared inputs or outputs. Refuses the file if `count` of them would pass the limit."""
        most, what = (limits.VNNLIB_INPUTS, "inputs") if is_input else (limits.OUTPUT_NAMES, "outputs")
        if count > most:
            refuse(line, f"{name} is past the limit of {most:,} {what}. Give a smaller problem.")
        return self.inputs if is_input else self.outputs

    def _network(self, command: SExpression) -> None:
        if self.version == 1:
            refuse(command.line, "declare-network is VNN-LIB 2.0. Start the file with (vnnlib-version <2.0>).")
        name = command.parts[1].word if len(command.parts) > 1 else None
        if name is None or name in self.networks:
            refuse(command.line, "give each network a name of its own, as in (declare-network f ...).")
        tensors, equal_to = [], None
        for part in command.parts[2:]:
            if part.head in ("equal-to", "isomorphic-to"):  # proofs do not assume that either statement is true
                if len(part.parts) != 2 or part.parts[1].word not in self.networks:
                    refuse(part.line, f"{part.head} needs the name of a network that is declared above.")
                equal_to = part.parts[1].word if part.head == "equal-to" else equal_to
            else:
                tensors.append(self._tensor(part))
        network = self.networks[name] = DeclaredNetwork(name, tensors, equal_to)
        if not network.of_role("input") or not network.of_role("output"):
            refuse(command.line, f"the network {name[:40]} needs a declare-input and a declare-output. Add them.")

    def _tensor(self, command: SExpression) -> DeclaredTensor:
        role, words = _ROLES.get(command.head or ""), [part.word or "" for part in command.parts[1:]]
        if role == "input" and words[2:] == ["initialized"]:
            refuse(command.line, "an `initialized` input is not supported. Remove that word, and assert its values.")
        name, kind, onnx_name = [*words, "", "", ""][:3]
        typed, quoted = indexed(kind) if kind.endswith("]") else None, re.fullmatch(r'"(.+)"', onnx_name)
        fits = len(words) == 2 + (role == "hidden") and indexed(name) == (name, ()) and "[" not in name
        if role is None or typed is None or not fits or 0 in typed[1] or (onnx_name and not quoted):
            refuse(
                command.line,
                "declare a tensor as (declare-input X float32 [1, 5]), (declare-output Y float32 [1, 2]) or "
                '(declare-hidden H float32 [1, 8] "its name in the ONNX file").',
            )
        tensor = DeclaredTensor(name, role, *typed, quoted and re.sub(r"\\(.)", r"\1", quoted[1]))
        if self._tensors.setdefault(name, tensor) is not tensor:
            refuse(command.line, f"{name[:40]} is declared twice. Give each tensor its own name.")
        if role == "input" and tensor.dtype not in _INPUT_TYPES:
            refuse(
                command.line, f"an input must be float32, real or an integer, not {tensor.dtype[:40]}. Export it so."
            )
        before = len(self.inputs if role == "input" else self.outputs)
        declared = self._with_room(command.line, name[:40], role == "input", before + math.prod(tensor.shape))
        declared |= dict.fromkeys(tensor.variables, command.line)
        self.whole.update(tensor.variables if role == "input" and tensor.dtype in _WHOLE else ())
        return tensor


def _numbered(letter: str, declared: dict[str, int]) -> list[str]:
    names = [f"{letter}_{i}" for i in range(max(1, len(declared)))]
    if missing := [name for name in names if name not in declared]:
        raise InputError(f"It does not declare {missing[0]}. Add (declare-const {missing[0]} Real).")
    return names
