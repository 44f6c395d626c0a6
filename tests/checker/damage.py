"""Certificates of every kind, and ways to damage one."""

import json
import re
from pathlib import Path

from stache_verify import Domain, Factor, check, diff, explain, load_policy, prove, why
from tests.bounds.test_hints import network
from tests.brackets import test_mutations as brackets
from tests.brackets.support import eager_brackets
from tests.checker.test_mutations import places
from tests.plants import support as plants
from tests.prove.test_solver import RULES, STAY, WIDE
from tests.worlds import altered, eager_bounds

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = json.loads((ROOT / "certificates/examples/policies.json").read_text())
NUMBERS = [0, -1, 1, 2, 4097, 10**6, 2**31, 2**62, 2**63 - 1, 2**63, -(2**63), 10**30, 10**400, 0.5, 1e308, 1e-320]
NUMBERS += [json.loads("1e999")]  # an infinity, in proper JSON
TEXTS = ["", "\0", "\ud800", "1e999999999", "1e-999999999", "1/0", "nan", "9" * 5000, "9 ** 9 ** 9", "-" * 9000 + "1"]
OTHERS = [None, True, [], {}, [[]], [0], ["open"], ["outside"], ["queried"], {"cases": []}, {"hull": True}]


def example(name):
    policies = tuple(load_policy(str(ROOT / policy)) for policy in EXAMPLES[name])
    return json.loads((ROOT / "certificates/examples" / name).read_text()), policies


def bracket(task):
    with eager_brackets(8):
        return task()


def relu_cases():
    cube, policy = Domain([Factor.numerical(f"x{i}", -1, 1, 0.02) for i in range(16)], actions=3), network(2, 16)
    return explain(policy, cube, [0] * 16, region=False, cross_check=False, **brackets.PLAIN), policy


def reasons():
    with eager_bounds():
        return why(policy := brackets.slope(120.5), brackets.SQUARE, (30, 10), attribution=False), policy


def rows():
    return diff(*(pair := (brackets.slope(9), brackets.slope(20))), brackets.SQUARE, states=[[1, 1], [9.5, 2]]), pair


def invariant():
    return prove(policy := plants.linear([-0.5]), plants.windy(), [plants.always("abs(x) <= 0.21")]), policy


FRESH = {
    "region's bracket": lambda: bracket(brackets.region),
    "share's bracket": lambda: bracket(brackets.share),
    "changes' bracket": lambda: bracket(brackets.changes),
    "cases of ReLUs": relu_cases,
    "cases of sums": lambda: (prove(STAY, WIDE, [{"name": "p", **RULES["sums that add up"]}]), STAY),
    "bounded reasons": reasons,
    "rows": rows,
    "invariant": invariant,
}


def original(name):
    """The certificate, and its policies."""
    if name in EXAMPLES:
        return example(name)
    result, policies = FRESH[name]()
    policies = tuple(map(load_policy, policies if isinstance(policies, tuple) else [policies]))
    certificate = json.loads(json.dumps(result.certificate))
    assert check(certificate, policies).status == "accepted"
    return certificate, policies


def damage(certificate, random):
    """A path, and another value for it. Every sort of place is as likely as any other, however many there are of it."""
    sorts = {}
    for path, value in list(places(certificate))[1:]:
        if path[0] not in ("attachments", "assumptions"):
            sort = *(key for key in path if isinstance(key, str)), len(path), type(value)
            sorts.setdefault(sort, []).append((path, value))
    path, value = random.choice(random.choice(list(sorts.values())))
    if random.random() < 0.2:
        return path, random.choice([*NUMBERS, *TEXTS, *OTHERS, random.choice(random.choice(list(sorts.values())))[1]])
    return path, random.choice(_near(value, random))


def _near(value, random):
    if isinstance(value, dict):
        return [value | {"x": 1}, *({k: v for k, v in value.items() if k != key} for key in value)]
    if isinstance(value, list):
        return [value[1:], value[:-1], value[::-1], value * 2, value * (1 + 300 // (1 + len(value))), [value]]
    if isinstance(value, str):
        number = random.choice([*map(str, NUMBERS), *TEXTS])
        return [number, re.sub(r"[\d.]+", lambda _: number, value, count=1), value[:-1], value * 2, value[::-1]]
    return NUMBERS if value is None else [*NUMBERS, value + 1, value - 1, -value, value * 1000]


def damaged(certificate, random):
    for _ in range(random.choice([1, 1, 2])):
        certificate = altered(certificate, *damage(certificate, random))
    return certificate
