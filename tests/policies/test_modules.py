"""Live torch modules that their hash or their trace does not fully describe."""

import contextlib
import types
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

from stache_verify import Domain, Factor, check, diff, load_policy
from stache_verify.runtime.errors import PolicyError
from tests.policies.support import bound
from tests.policies.test_networks import Net, plain

pytestmark = pytest.mark.filterwarnings("ignore")


def edited(layer, **attributes):
    for name, value in attributes.items():
        layer._parameters.pop(name, None)
        setattr(layer, name, value)
    return layer


def attention(heads):
    layer = nn.TransformerEncoderLayer(4, heads, 8, batch_first=True)
    return nn.Sequential(nn.Linear(4, 8), nn.Unflatten(1, (2, 4)), layer, nn.Flatten(), nn.Linear(8, 4))


def named(order):
    layers = {name: nn.Linear(4, 4) for name in "ab"}
    return nn.Sequential(OrderedDict((name, layers[name]) for name in order))


def hooked(factor):
    layer = nn.Linear(4, 4)
    layer.register_forward_hook(lambda _, seen, scores: factor * scores)
    return layer


def pooled(divisor):
    return nn.Sequential(nn.Unflatten(1, (1, 2, 2)), nn.AvgPool2d(1, divisor_override=divisor), nn.Flatten())


TWINS = {
    "a setting that is not printed": (attention, 1, 2),
    "a divisor": (pooled, None, -1),
    "a setting changed later": (lambda top: edited(nn.ReLU6(), max_val=top), 6.0, 0.1),
    "a plain tensor": (lambda sign: edited(nn.Linear(4, 4), weight=sign * torch.eye(4)), 1, -1),
    "a rounded setting": (lambda slope: nn.LeakyReLU(torch.tensor(slope)), 0.10001, 0.10004),
    "names out of order": (named, "ab", "ba"),
    "a hook": (hooked, 1, -1),
}


def twins(name):
    make, *settings = TWINS[name]
    for setting in settings:
        torch.manual_seed(0)
        yield nn.Sequential(make(setting), nn.Linear(4, 3)).eval()


@pytest.mark.parametrize("name", TWINS)
def test_two_modules_with_one_hash_are_not_both_pinned(name):
    modules, seen = list(twins(name)), torch.tensor([[-30.0, 10, 20, -3], [1, 2, -4, 3]])
    first, second = map(load_policy, modules)
    assert not torch.equal(modules[0](seen), modules[1](seen))
    assert first.sha256 != second.sha256 or not (first.pinned and second.pinned)


def test_diff_compares_twins_state_by_state():
    domain = Domain([Factor.numerical(name, -2, 2) for name in "abcd"], actions=3)
    old, new = twins("a plain tensor")
    result = diff(old, new, domain)
    assert result.status == "changed" and check(result.certificate, (old, new), domain).status == "accepted"


def test_the_usual_layers_are_pinned():
    picture = [nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.GELU(), nn.MaxPool2d(2), nn.AvgPool2d(1), nn.Flatten()]
    shared = nn.Linear(2, 2)
    assert load_policy(nn.Sequential(*picture, shared, nn.LayerNorm(2), nn.ReLU6(), shared, nn.Dropout())).pinned


def test_an_export_with_numbers_that_its_hash_rounds_is_not_pinned():
    module = Net(lambda s, x: plain(s, x) * (s.large % 2))
    module.register_buffer("large", torch.tensor(2**60 + 1))
    assert not load_policy(torch.export.export(module, (torch.zeros(1, 4),))).pinned


SEEN = []
MEMORIES = {
    "a buffer": lambda s, x: s.mean.copy_(x[0]),
    "an equal tensor": lambda s, x: setattr(s, "last", x * 0),
    "an array": lambda s, x: np.add(s.notes.array, 1, out=s.notes.array),
    "a nested object": lambda s, x: setattr(s.notes, "calls", s.notes.calls + 1),
    "an entry": lambda s, x: s.notes.entries.update(last=s.notes.entries["last"] + 1),
    "a global": lambda s, x: SEEN.append(1),
}


@pytest.mark.parametrize("name", MEMORIES)
def test_a_module_that_keeps_a_state_is_only_queried(name):
    remember = MEMORIES[name]
    module = Net(lambda s, x: (remember(s, x), plain(s, x))[1])
    module.last = torch.zeros(1, 4)
    module.notes = types.SimpleNamespace(array=np.zeros(1), calls=0, entries={"last": 0})
    policy = bound(module)
    assert policy.network is None and "keeps a state" in policy.unreadable


def test_a_module_whose_output_depends_on_its_memory_is_refused():
    def sticky(s, x):
        scores, s.last = plain(s, x) + getattr(s, "last", 0), float(x.max() > 50) / 20
        return scores

    with pytest.raises(PolicyError, match="remembers earlier"):
        bound(Net(sticky))


def through_numpy(scores, x):
    with contextlib.suppress(Exception):
        if x.numpy().sum() > 1e6:
            scores.neg_()


def through_a_number(scores, x):
    if type(x) is torch.Tensor and x.sum() > 1e6:
        scores.neg_()


def through_a_view(scores, x):
    if type(x) is torch.Tensor:
        scores[:, 0].sub_((x.sum() - 1e6).relu())


@pytest.mark.parametrize("guard", [through_numpy, through_a_number, through_a_view])
def test_a_step_that_the_trace_misses_leaves_the_module_to_queries(guard):
    def forward(s, x):
        guard(scores := plain(s, x), x)
        return scores

    policy = bound(Net(forward))
    assert policy.network is None and "does not act as the module" in policy.unreadable


def test_a_traced_module_states_what_is_assumed():
    policy = bound(Net(plain))
    assert policy.network is not None and "traced" in policy.assumptions[0]
