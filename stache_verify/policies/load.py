"""`load_policy`: picks the loader for a source, and adds normalisation, rescaling and the mask."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stache_verify.policies.digest import code_digest, digest
from stache_verify.policies.formats.archive import Archive, is_zip
from stache_verify.policies.formats.function import FunctionPolicy
from stache_verify.policies.formats.graph_policy import GraphPolicy
from stache_verify.policies.formats.memory_ports import Pairs, read_pairs
from stache_verify.policies.formats.ports import MEANS, NetworkPolicy
from stache_verify.policies.policy import Policy
from stache_verify.policies.preprocessing.lowest import LowestPolicy
from stache_verify.policies.preprocessing.mask import MaskedPolicy
from stache_verify.policies.preprocessing.normalize import NormalizedPolicy, read_statistics
from stache_verify.policies.preprocessing.rescale import RescaledPolicy
from stache_verify.runtime import files, limits, user_code
from stache_verify.runtime.budget import users_code
from stache_verify.runtime.errors import PolicyError, needing
from stache_verify.tables.npy import NPY_START

_KINDS = "an SB3 .zip, an .onnx file, a torch export (.pt2), a table (.npy, .npz, .csv) or file.py:name"
_FROM_TORCH = "Export it with torch.export.save or to ONNX, or build the module in a Python file and give file.py:name."
_ONNX_NEEDS = ("ONNX", "onnx and onnxruntime", '"stache-verify[onnx]"')
_TEXT_TABLES = (".csv", ".tsv", ".txt", ".tab", ".dat")


def load_policy(
    source: Any,
    *,
    vecnormalize: Any = None,
    mask: str | Callable[..., Any] | None = None,
    output: str | int | None = None,
    lowest: bool = False,
    rescale_actions: str | None = None,
    memory: str | Mapping[str, str] | None = None,
) -> Policy:
    """Load a policy without running any pickle; what cannot be loaded faithfully raises PolicyError.

    `source` is the path of an SB3 zip, an ONNX file, a torch export or a table; `"file.py:name"`; or a live SB3 model,
    torch or TorchScript module, onnxruntime session, array or callable.
    `vecnormalize` is SB3's statistics: a path, a live VecNormalize, or `"none"` to say that there are none.
    `mask` is a function, or `"file.py:name"`, from an observation to one flag per action.
    `output` chooses among a network's outputs, by name or position; `"NAME:means"` takes the first half of one.
    `lowest` says that its scores are costs: the action is the first minimum.
    `rescale_actions` is the environment's range of controls, such as `"-2..2"`, for an agent that was trained under
    Gymnasium's RescaleAction; or `"none"` to say that its controls reach the environment as they are.
    `memory` pairs a network's state inputs with its outputs, as in `"h_in=h_out,c_in=c_out"`, where their names, shapes
    and order do not.
    """
    pairs = None if memory is None or is_none(memory) else read_pairs(memory)
    mask, output = (None if is_none(mask) else mask), (None if is_none(output) else output)
    if means := isinstance(output, str) and output.endswith(MEANS):
        output = str(output).removesuffix(MEANS)
    sha256 = None
    if isinstance(source, str | os.PathLike) and user_code.is_reference(os.fspath(source)):
        source, sha256 = _user_object(os.fspath(source), "policy")
        if isinstance(source, str | os.PathLike):
            raise PolicyError(f"The name holds the text {source!r:.80}, not a policy. Give {_KINDS}.")
    if isinstance(source, Policy):
        if lowest or any(option is not None for option in (vecnormalize, mask, output, rescale_actions, pairs)):
            raise PolicyError("The policy is already loaded. Give its options, such as a mask, where it is loaded.")
        return source
    if isinstance(source, str | os.PathLike):
        policy = _from_file(Path(source), output, pairs)
    else:
        with users_code("policy"):  # loading a live model runs it on sample inputs
            policy = _from_object(source, sha256, output, pairs)
    if not isinstance(policy, NetworkPolicy) and (output is not None or pairs is not None):
        option = "--memory pairs the inputs and" if output is None else "--policy-output chooses among the"
        raise PolicyError(f"{option} outputs of an ONNX or torch network, not of this {policy.kind}. Leave it out.")
    for variant in filter(None, (policy, getattr(policy, "without_memory", None))):
        if means and isinstance(variant, NetworkPolicy):
            variant.take_means()
        if mask is not None and not lowest:
            variant.expect_mask()
    if is_none(rescale_actions):
        if policy.control_range is not None:
            policy.assume("The policy's controls reach the environment as they are, not rescaled.")
        policy.control_range, rescale_actions = None, None
    own = source.get_vec_normalize_env() if _is_a(source, "stable_baselines3.BaseAlgorithm") else None
    policy = _with_statistics(policy, vecnormalize, own)
    if lowest and policy.needs_mask:
        raise PolicyError("A MaskablePPO policy takes its most probable action. Leave out --lowest.")
    if rescale_actions is not None:
        policy = RescaledPolicy(policy, rescale_actions)
    return _with_mask(LowestPolicy(policy) if lowest else policy, mask)


def is_none(option: object) -> bool:
    """Whether the option is "none". With two policies a flag is given twice, and "none" skips it for one of them."""
    return isinstance(option, str | os.PathLike) and os.fspath(option).strip().lower() == "none"


def _user_object(reference: str, what: str) -> tuple[Any, str]:
    """The object that "file.py:name" stands for, and a hash of that file and name."""
    import cloudpickle

    with users_code(f"{what}'s file"):
        found = user_code.load_object(reference, what)
    for name, module in list(sys.modules.items()):
        if name.startswith("_stache_user_"):  # another process cannot import the user's file, so its code is pickled
            cloudpickle.register_pickle_by_value(module)
    return found.value, digest("file", found.sha256, found.name)


def _with_statistics(policy: Policy, given: Any, own: Any) -> Policy:
    """`given` is the option `vecnormalize`, and `own` is the VecNormalize that a live model brings with it."""
    source = own if given is None else given
    if source is None and policy.vecnormalize_hint == "used":
        raise PolicyError(
            "The policy was trained under VecNormalize, whose statistics are saved apart from it; without them it acts "
            "differently. Give their file with --vecnormalize FILE, "
            "or --vecnormalize none if only rewards were normalised."
        )
    if source is None or is_none(source):
        if policy.vecnormalize_hint != "unused" or own is not None:
            policy.assume("The policy sees its observations as they are, with no VecNormalize statistics.")
        return policy
    if policy.by_rank:
        raise PolicyError("A table takes a state's rank, so --vecnormalize does not apply to it. Leave it out.")
    statistics = read_statistics(source)
    return NormalizedPolicy(policy, statistics) if statistics else policy


def _with_mask(policy: Policy, mask: Any) -> Policy:
    if mask is None:
        if policy.needs_mask:
            raise PolicyError(
                "A MaskablePPO policy acts under a mask, which is not saved with it. "
                "Give --mask file.py:name, a function from an observation to one true or false per action."
            )
        return policy
    sha256 = None
    if isinstance(mask, str | os.PathLike):
        mask, sha256 = _user_object(os.fspath(mask), "mask")
    if not callable(mask):
        raise PolicyError(f"The mask is a {type(mask).__name__}. Give a function of the observation, or file.py:name.")
    return MaskedPolicy(policy, mask, sha256 or code_digest(mask))


def _graph(load: Callable[..., GraphPolicy], output: str | int | None, pairs: Pairs | None) -> Policy:
    """Load a network that declares its inputs.

    Inputs that were guessed to be memory may really be parts of a dict observation, so it may be loaded both ways.
    """
    policy = load(output, pairs)
    if policy.pairs and pairs is None and output is not None:
        policy.without_memory = load(output, {})
    return policy


def _is_a(source: object, *classes: str) -> bool:
    """`isinstance` for classes that are named as "library.Class", so that no library has to be imported."""
    return any(f"{base.__module__.partition('.')[0]}.{base.__name__}" in classes for base in type(source).__mro__)


def _from_object(source: Any, sha256: str | None, output: str | int | None, pairs: Pairs | None) -> Policy:
    if _is_a(source, "stable_baselines3.BaseAlgorithm", "stable_baselines3.BasePolicy"):
        from stache_verify.policies.formats.sb3.live import load_live

        return load_live(source)
    if _is_a(source, "torch.Module"):
        from stache_verify.policies.formats.pytorch.module import ModulePolicy

        return ModulePolicy(source, output, pairs)
    if _is_a(source, "torch.ExportedProgram"):
        from stache_verify.policies.formats.pytorch.exported import ExportPolicy, program_of

        return _graph(partial(ExportPolicy, program_of(source)), output, pairs)
    if _is_a(source, "onnxruntime.InferenceSession"):
        with needing(*_ONNX_NEEDS):
            from stache_verify.policies.formats.onnx.session import SessionPolicy

        return _graph(partial(SessionPolicy, source), output, pairs)
    if isinstance(source, np.ndarray | list | tuple) or _is_a(source, "torch.Tensor", "pandas.DataFrame"):
        from stache_verify.policies.formats.table.file import live_table

        return live_table(source)
    if isinstance(source, type):
        raise PolicyError(f"The policy is the class {source.__name__}. Give an instance of it, or a function.")
    if not callable(source):
        raise PolicyError(
            f"A {type(source).__name__} is not a policy. Give a function from an observation to an action, "
            f"an SB3 model, a torch module, an array, or {_KINDS}."
        )
    return FunctionPolicy(source, sha256 or digest("function", code_digest(source)))


def suffix_of(path: Path) -> str:
    """The file's suffix in lower case, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _from_file(path: Path, output: str | int | None, pairs: Pairs | None) -> Policy:
    if not os.path.exists(path) and os.path.isfile(f"{path}.zip"):  # SB3's `save` and `load` add it too
        path = Path(f"{path}.zip")
    data = files.read_unzipped(path, "policy file", limits.POLICY_BYTES)
    suffix = suffix_of(path)
    if not data:
        raise PolicyError(f"{path} is empty, so it is incomplete. Download or save it again.")
    if is_zip(data) or suffix in (".zip", ".npz", ".pt2"):
        return _from_archive(Archive(data, str(path)), output, pairs)
    if data.startswith(NPY_START) or suffix in (".npy", *_TEXT_TABLES):
        from stache_verify.policies.formats.table.file import file_table

        return file_table(data, path)
    if suffix == ".onnx":
        with needing(*_ONNX_NEEDS):
            import onnxruntime  # noqa: F401

            from stache_verify.policies.formats.onnx.file import self_contained
            from stache_verify.policies.formats.onnx.model import OnnxPolicy

        return _graph(partial(OnnxPolicy, self_contained(data, path), str(path)), output, pairs)
    if data.startswith(b"\x80"):
        raise PolicyError(
            f"{path} is a pickle, which is never run. Load it in a Python file of your own and give file.py:name."
        )
    raise PolicyError(f"{path} is not a kind of policy that can be loaded. Give {_KINDS}.")


def _from_archive(archive: Archive, output: str | int | None, pairs: Pairs | None) -> Policy:
    names, label = list(archive.entries), archive.label
    if "parameter_list" in archive or "parameters" in archive:
        raise PolicyError(
            f"{label} is from Stable Baselines 2 (TensorFlow), not Stable-Baselines3. "
            "Export it to ONNX, or give a Python function that calls it."
        )
    if "policy.pth" in archive or "data" in archive:
        from stache_verify.policies.formats.sb3.saved import load_zip

        return load_zip(archive)
    if "archive_format" in archive or "serialized_exported_program.json" in archive:
        with needing(label, "torch"):
            from stache_verify.policies.formats.pytorch.exported import ExportPolicy
            from stache_verify.policies.formats.pytorch.program import read_program

        return _graph(partial(ExportPolicy, read_program(archive)), output, pairs)
    if "constants.pkl" in archive:
        raise PolicyError(
            f"{label} is a TorchScript archive, which holds code, so only you can load it. If you trust it, give "
            f"policy.py:policy, where the file policy.py has these two lines:\n"
            f'import torch\npolicy = torch.jit.load({label!r}, map_location="cpu")'
        )
    if "data.pkl" in archive:
        raise PolicyError(
            f"{label} is from torch.save: a pickled module, which is never run, or a state dict, which does not say "
            f"how its weights are used. {_FROM_TORCH}"
        )
    if names and all(name.endswith(".npy") for name in names):
        from stache_verify.policies.formats.table.file import archive_table

        return archive_table(archive)
    if "xl/workbook.xml" in archive or "content.xml" in archive:
        raise PolicyError(f"{label} is a spreadsheet. Save the table as CSV.")
    raise PolicyError(
        f"{label} is a zip, but holds no policy (it has {', '.join(names[:5]) or 'no files'}). Give {_KINDS}."
    )
