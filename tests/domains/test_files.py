import copy
import json
import sys

import numpy as np
import pytest

from stache_verify.domains.arguments import parse_env_args
from stache_verify.domains.builtins.registry import BUILTINS
from stache_verify.domains.description import describes, rebuild_domain
from stache_verify.domains.load import load_domain
from stache_verify.runtime.errors import InputError

LANDER = """\
name = "länder"
actions = ["idle", "main"]
valid = "not (grounded and y > 0.2)"

[[factor]]
name = "y"
type = "numerical"
low = 0
high = 1.5
step = 0.005

[[factor]]
name = "leg"
type = "categorical"
values = ["up", "down"]

[[factor]]
name = "heading"
type = "cyclic"
low = 0
high = 270
step = 90

[[factor]]
name = "load"
type = "numerical"
values = [0, 0.1, 5]

[shorthands]
grounded = "leg == 'down'"

[observation]
items = ["y", "leg", 0.1, "heading", "load"]
"""


def load(folder, content, name="d.toml"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_domain(folder / name)


def test_a_domain_file_gives_its_space_and_observation(tmp_path):
    domain = load(tmp_path, LANDER)
    states = np.array([[40, 1, 3, 1], [41, 1, 0, 2]])
    assert domain.space.state(states[0]) == {"y": 0.2, "leg": "down", "heading": 270, "load": 0.1}
    assert domain.space.is_valid(states).tolist() == [True, False]
    assert domain.space.distance(*states) == 3
    assert np.array_equal(domain.encoders["vector"].encode(states[:1]), np.float32([[0.2, 1, 0.1, 270, 0.1]]))
    with pytest.raises(InputError, match="Reachability needs dynamics.*Python Domain"):
        domain.require_dynamics("reachability")


@pytest.mark.parametrize(
    "saved",
    [
        LANDER.encode("utf-8-sig"),
        LANDER.replace("\n", "\r\n").encode(),
        LANDER.replace("\n", "\r\n").encode("utf-16"),
        LANDER.encode("cp1252"),
        LANDER.rstrip().replace(" = ", "\t=\t").encode(),
        LANDER.replace('"numerical"', '"Numerical"').replace("low = 0\n", "low = 0.0\n").encode(),
    ],
    ids=["bom", "crlf", "utf-16", "windows-1252", "tabs", "spelling"],
)
def test_a_file_as_people_save_it_is_the_same_domain(tmp_path, saved):
    assert load(tmp_path, saved, "other.TOML").describe() == load(tmp_path, LANDER).describe()


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("valid =", "vaild =", "'vaild'.*Did you mean 'valid'"),
        ("step = 0.005", "steps = 0.005", "'steps' in the factor 'y'.*'step'"),
        ("items =", "item =", "'item'.*'items'"),
        ("step = 90", 'step = 90\nvalid = "y > 0"', "`valid`.*top of the file"),
        ("[shorthands]", '[shorthands]\nvalid = "y > 0"', "`valid`.*top of the file"),
        ("[shorthands]", '[shorthands]\nnear = "hieght < 1"', "shorthand near.*hieght"),
        ("[shorthands]", '[shorthands]\nloop = "not loop"', "shorthand loop"),
        ("[shorthands]", "[shorthands]\nlimit = 3", "limit.*in quotes"),
        ("not (grounded and y > 0.2)", "len('f') == 1", "len"),
        ('"cyclic"', '"circular"', "'circular'.*cyclic"),
        ('type = "cyclic"\n', "", "no `type`"),
        ("high = 1.5\n", "", "no `high`"),
        ("high = 1.5", "high = 1.501", "1.5 or 1.505"),
        ("high = 1.5", "high = inf", "finite"),
        ("high = 1.5", "high = 1,5", "not valid TOML.*point"),
        ("step = 0.005", "step = 1e-12", "limit"),
        ("values = [0, 0.1, 5]", "values = [0, 1]\nlow = 0", "both"),
        ('name = "leg"', 'name = "y"', "twice"),
        ('["idle", "main"]', '"idle"', "actions"),
        ('["idle", "main"]', "true", "actions"),
        ('name = "länder"', "name = 3", "name"),
        ('"heading", "load"]', '"headign"]', "'heading'"),
        ("[observation]", '[observation]\nencoding = "one_hot"', "items.*vector"),
        ("[observation]", '[observation]\nencoding = "onehot"', "one_hot"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, old, new, says):
    assert old in LANDER
    with pytest.raises(InputError, match=says):
        load(tmp_path, LANDER.replace(old, new))


@pytest.mark.parametrize(
    ("source", "says"),
    [("Taxi", "Did you mean Taxi-v4"), ("CartPole-v1", "init"), ("missing.toml", "does not exist"), (3, "Domain")],
)
def test_an_unknown_source_is_refused(source, says):
    with pytest.raises(InputError, match=says):
        load_domain(source)


def test_arguments_are_typed_without_eval():
    typed = ["a=False", "b = 1/3", "desc=SF,FG", 'c=["SF", "FG"]', "d=(9,-11,-1.5)", "e=none", "f=8x8", "g=open('x')"]
    assert parse_env_args(typed) == {
        "a": False,
        "b": 1 / 3,
        "desc": ["SF", "FG"],
        "c": ["SF", "FG"],
        "d": [9, -11, -1.5],
        "e": None,
        "f": "8x8",
        "g": "open('x')",
    }
    for bad in (["a"], ["a="], ["a=1", "a=2"], ["a=[open('x')]"]):
        with pytest.raises(InputError):
            parse_env_args(bad)


PYTHON = """\
from stache_verify.domains.domain import Domain
from stache_verify.space.factor import Factor

plain = Domain([Factor.numerical("x", 0, 3)], "one_hot")
coded = Domain([Factor.numerical("x", 0, 3)], lambda state: [state["x"]])
moving = Domain([Factor.numerical("x", 0, 3)], actions=1, dynamics=lambda state, action: state, initial=0)
"""


def as_json(domain):
    return json.loads(json.dumps(domain.describe()))


def test_only_a_python_domain_with_code_needs_its_file(tmp_path):
    (tmp_path / "d.py").write_text(PYTHON)
    plain = as_json(load_domain(f"{tmp_path}/d.py:plain"))
    assert describes(rebuild_domain(plain), plain) is None
    for name in ("coded", "moving"):
        description = as_json(load_domain(f"{tmp_path}/d.py:{name}"))
        assert str(tmp_path) not in str(description)
        with pytest.raises(InputError, match="--domain"):
            rebuild_domain(description)
    (tmp_path / "d.py").write_text(PYTHON.replace('[state["x"]]', '[-state["x"]]'))
    assert "sha256" in describes(load_domain(f"{tmp_path}/d.py:moving"), description)
    with pytest.raises(InputError, match="Name a Domain"):
        load_domain(f"{tmp_path}/d.py:Factor")


@pytest.mark.parametrize("env_id", BUILTINS)
def test_a_builtin_is_rebuilt_from_its_id_in_any_case(env_id):
    description = as_json(load_domain(env_id.upper()))
    assert description["id"] == env_id
    assert describes(rebuild_domain(description), description | {"versions": {}}) is None


def test_a_builtin_is_rebuilt_with_its_arguments_and_its_own_valid():
    lake = load_domain(
        "FrozenLake-v1", env_args={"desc": "SF,HG", "is_slippery": True, "reward_schedule": (9, -11, -1)}
    )
    description = as_json(lake)
    assert description["arguments"] == {"desc": ["SF", "HG"], "reward_schedule": [9, -11, -1]}
    assert describes(rebuild_domain(description), description) is None
    narrowed = description | {"valid": "row == 0"}
    assert "`valid`" in describes(rebuild_domain(narrowed), narrowed)


def test_a_description_cannot_name_a_module():
    with pytest.raises(InputError, match="built-in"):
        rebuild_domain(as_json(load_domain("Taxi-v4")) | {"id": "this:Taxi-v4"})
    assert "this" not in sys.modules


def mutations(tree):
    """The tree with each part in turn removed, or replaced by a value of each JSON type."""
    keys = list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys:
        changed = copy.copy(tree)
        del changed[key]
        yield changed
        for value in (None, True, -1, 1e300, "?", [], [[]], {}, *mutations(tree[key])):
            if json.dumps(value) != json.dumps(tree[key]):
                changed = copy.copy(tree)
                changed[key] = value
                yield changed


@pytest.mark.parametrize("source", ["file", "builtin"])
def test_every_change_to_a_description_is_noticed_without_a_traceback(tmp_path, source):
    lake = {"desc": ["SF", "HG"], "reward_schedule": [2, 3, 4]}
    domain = load(tmp_path, LANDER) if source == "file" else load_domain("FrozenLake-v1", env_args=lake)
    description = {key: value for key, value in as_json(domain).items() if key != "versions"}
    assert describes(rebuild_domain(description), description) is None
    for changed in mutations(description):
        assert describes(domain, changed)
        try:
            rebuilt = rebuild_domain(changed)
        except InputError:
            continue
        assert describes(rebuilt, changed) or describes(rebuilt, description)


def test_the_shared_domain_files_load_and_rebuild(shared):
    for path in sorted(shared.glob("cases/domains/*.toml")):
        description = as_json(load_domain(path))
        assert describes(rebuild_domain(description), description) is None
