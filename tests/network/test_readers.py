"""Every reader against its runtime. An export is slow, so each holds many operations side by side."""

import io
import math
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from stache_verify.kernel.network.graph import Unreadable
from stache_verify.network.readers import torch_graph
from stache_verify.network.readers.onnx_graph import read_graph
from stache_verify.network.readers.source import ObservationPart
from stache_verify.network.readers.tensor import observed
from stache_verify.network.readers.torch_graph import read_program_graph
from stache_verify.network.readers.torch_layers import read_layers
from stache_verify.network.readers.torch_nodes import function
from stache_verify.policies.formats.pytorch.exported import program_of, quietly
from stache_verify.runtime import limits
from tests.network.support import WIDTH, assert_encloses, in_onnx, written

pytestmark = pytest.mark.filterwarnings("ignore")


def image(*layers, shape=(2, 2, 3)):
    return nn.Sequential(nn.Unflatten(1, shape), *layers, nn.Flatten())


@cache
def layers():
    torch.manual_seed(0)
    made = nn.ModuleList(
        [
            *(nn.LeakyReLU(0.2), nn.PReLU(WIDTH), nn.ELU(0.7), nn.SELU(), nn.CELU(2), nn.SiLU(), nn.Mish()),
            *(nn.GELU(), nn.GELU("tanh"), nn.Sigmoid(), nn.Softplus(), nn.Softplus(2), nn.Softsign()),
            *(nn.ReLU6(), nn.Hardtanh(-0.2, 0.9), nn.Hardsigmoid(), nn.Hardswish()),
            nn.Sequential(nn.Linear(WIDTH, 5), nn.BatchNorm1d(5), nn.Linear(5, 7), nn.LayerNorm(7)),
            image(nn.LayerNorm((2, 3), elementwise_affine=False), nn.Linear(3, 2)),
            image(nn.Conv2d(2, 4, 2, padding=1, groups=2), nn.BatchNorm2d(4), nn.PReLU(4), nn.MaxPool2d(2)),
            image(nn.Conv2d(2, 2, 2, padding="same"), nn.AvgPool2d(2, 1, 1)),
            image(nn.Conv2d(2, 1, 2, (2, 1), 1, bias=False, padding_mode="reflect"), nn.AdaptiveAvgPool2d(1)),
            image(nn.Conv1d(1, 2, 2, dilation=3), nn.MaxPool1d(3, 4, 1, ceil_mode=True), shape=(1, 12)),
            image(nn.AvgPool1d(3, 2, 1, ceil_mode=True, count_include_pad=False), shape=(2, 6)),
            image(nn.AvgPool1d(3, 2, 1, ceil_mode=True), shape=(2, 6)),
        ]
    )
    for name, tensor in made.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand_like(tensor) + 0.1 if "var" in name else torch.randn_like(tensor) / 2)
    return made.eval()


def by_hand(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True) + 1e-5).sqrt()


def in_place(x):
    hidden = x * 3
    hidden += hidden.tanh()
    return hidden


WEIGHT = torch.linspace(-1, 2, 36).reshape(12, 3)
CODE = [
    by_hand,
    in_place,
    lambda x: x[:, :1] + x[:, 1:4] - x[:, 1:4].mean(1, keepdim=True),
    lambda x: x[:, ::2] * x[:, 1::2].sigmoid() - x[:, 6:].max(1, keepdim=True)[0],
    lambda x: torch.maximum(*x.chunk(2, 1)) + torch.minimum(x[:, :6], -x[:, 3:9]),
    lambda x: x.view(-1, 3, 4).transpose(1, 2)[:, [2, 0, 0]].sum(2),
    lambda x: torch.stack(x.split([6, 6], 1), 2).amin(1),
    lambda x: 1 - x.clamp(min=-0.3) + x.clamp(max=0.4).abs() + x + x,
    lambda x: torch.clamp(x[:, :3], WEIGHT[0], WEIGHT[7]),
    lambda x: x.sin() * x.cos() / (2 + x.exp()) + x**3,
    lambda x: F.pad(x[:, :2], (1, 2), value=0.5).tanh(),
    lambda x: torch.addmm(x[:, :3], x, WEIGHT, alpha=0.5, beta=2) + torch.addmm(WEIGHT[1], x, WEIGHT, beta=3),
    lambda x: (WEIGHT.T @ x[:, :, None])[:, :, 0],
    lambda x: x.std(1, keepdim=True),
]


class Together(nn.Module):
    def __init__(self, modules, code=()):
        super().__init__()
        self.parts, self.code = modules, code

    def forward(self, x):
        return torch.cat([part(x) for part in (*self.parts, *self.code)], 1)


def start(rows=1):
    return observed([ObservationPart(None, (WIDTH,))], rows)


def in_torch(module, rows=1):
    return lambda row: module(torch.from_numpy(np.tile(row, (rows, 1)))).detach().numpy()[0]


def names(network):
    return [node.operation.name for node in network.nodes[1:] if node.operation.name not in ("affine", "cast")]


def test_plain_layers():
    others = [nn.RMSNorm(WIDTH), image(nn.AdaptiveMaxPool1d(5), nn.AdaptiveAvgPool1d(3), shape=(1, 12))]
    for module in (*layers(), *others):
        assert_encloses(read_layers(module, start()[0]).network(), in_torch(module), size=2)


def filled_in(x):
    shift = torch.zeros(WIDTH)
    shift[3] = 2
    shift *= 3
    return x + shift


def only_in_torch():
    volumes = (nn.Conv3d(1, 2, 2), nn.MaxPool3d(2), nn.AvgPool3d(2), nn.AdaptiveMaxPool3d(2), nn.AdaptiveAvgPool3d(2))
    modules = [
        *(image(layer, shape=(1, 2, 2, 3)) for layer in volumes),
        *(nn.Sequential(nn.Tanh(), kind(inplace=True)) for kind in (nn.Mish, nn.CELU, nn.Hardswish)),
        *(nn.RMSNorm(WIDTH), nn.AlphaDropout(), image(nn.AdaptiveMaxPool1d(5), shape=(1, 12))),
    ]
    code = [
        filled_in,
        lambda x: x * torch.tensor([1.0, 2.0] * 6).to(x) + torch.tensor([1, 2] * 6) * x.new_tensor(0.5),
        lambda x: x * torch.arange(WIDTH) + torch.linspace(0, 1, WIDTH) - torch.tensor(2.0, dtype=torch.float64),
        lambda x: x @ torch.ones(WIDTH, WIDTH).tril() + torch.full_like(x, 2) + x.new_ones(WIDTH),
        lambda x: x.index_select(1, torch.tensor([1, 0])) - x.gather(1, torch.tensor([[4, 4]])),
        lambda x: x.roll(2, 1).flip(1).view_as(x).type_as(x).repeat(1, 2).narrow(1, 3, 12).square(),
    ]
    return nn.ModuleList(modules).eval(), code


@cache
def exported(rows):
    modules, code = only_in_torch()
    module = Together(layers()[-8:-5], CODE) if rows > 1 else Together(layers() + modules, CODE + code)
    with quietly():
        return module, torch.export.export(module, (torch.zeros(rows, WIDTH),))


@pytest.mark.parametrize(("rows", "decomposed"), [(1, False), (1, True), (3, False)])
def test_torch_exports(rows, decomposed):
    module, export = exported(rows)
    with quietly():
        program = program_of(export.run_decompositions() if decomposed else export)
    assert_encloses(read_program_graph(program, start(rows), 0).network(), in_torch(module, rows), size=2)


def test_every_operator_with_a_reader_is_run_from_a_file():
    for name in (*torch_graph.OPERATORS, *torch_graph._REARRANGING):
        packet = getattr(torch.ops.aten, name, None) or getattr(torch.ops.aten, f"_{name}", None)
        for overload in {"default", "Tensor", "dim"}.intersection(packet.overloads() if packet else ()):
            operator = getattr(packet, overload)
            if torch._C._dispatch_has_kernel(operator.name()):
                assert function(str(operator)) is operator


def test_an_export_that_writes_into_its_buffer_is_not_read_and_keeps_it():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(1))

        def forward(self, x):
            return x + self.calls.add_(1)

    with quietly():
        program = program_of(torch.export.export(Counting(), (torch.zeros(1, WIDTH),)))
    with pytest.raises(Unreadable, match="its own weights or buffers"):
        read_program_graph(program, start(), 0)
    assert [constant.item() for constant in program.constants.values()] == [0]


@pytest.mark.parametrize("opset", [13, 20])
def test_onnx_exports(opset):
    saved = io.BytesIO()
    torch.onnx.export(Together(layers(), CODE), (torch.zeros(1, WIDTH),), saved, dynamo=False, opset_version=opset)
    network, run = in_onnx(saved.getvalue())
    assert {"silu", "gelu", "gelu_tanh"} <= set(names(network)) and "erf" not in names(network)
    assert_encloses(network, run, size=2)


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize("offset", [30.0, 1000.0])
def test_a_layer_norm_far_from_zero_allows_for_a_variance_in_one_pass(opset, offset):
    class Offset(nn.Module):
        def forward(self, x):
            return F.layer_norm(x + offset, (WIDTH,), torch.full((WIDTH,), 2.0), torch.ones(WIDTH))

    def in_one_pass(row):
        x = row + np.float32(offset)
        return 2 * (x - x.mean()) / np.sqrt((x * x).mean() - x.mean() ** 2 + np.float32(1e-5)) + 1

    saved = io.BytesIO()
    torch.onnx.export(Offset(), (torch.zeros(1, WIDTH),), saved, dynamo=False, opset_version=opset)
    network, run = in_onnx(saved.getvalue())
    for runtime in (run, in_torch(Offset()), in_one_pass):
        assert_encloses(network, runtime, size=5, boxes=(0, 0, 1e-3), tolerance=2)


def test_steps_that_are_fused_into_a_convolution():
    """A large shift in the accumulator makes each of the many small terms round."""
    steps = "i = Reshape(x, s) t = Tile(i, r) c = Conv(t, w) m = Mul(c, k) a = Add(m, b) y = Flatten(a)"
    weight, shift = np.full((1, 40, 1, WIDTH), 1.2e-4), np.full((1, 1, 1), 4096.0)
    network, run = in_onnx(written(steps, s=[1, 1, 1, WIDTH], r=[1, 40, 1, 1], w=weight, k=[2.0], b=shift))

    def from_the_shift(row):
        return np.cumsum(np.float32([4096, *np.tile(row, 40) * np.float32(2.4e-4)]))[-1]

    for runtime in (run, from_the_shift):
        assert_encloses(network, runtime, boxes=(0, 0, 0, 0))


ERF = "d = Div(x, r) e = Erf(d) p = Add(e, one) h = Mul(x, half) y = Mul(p, h)"
SOFTPLUS = "s = Mul(x, k) p = Softplus(s) q = Div(p, k) over = Greater(s, t) y = Where(over, x, q)"
POOL = 'i = Reshape(x, s) p = {}<kernel_shape=[2, 3], strides=[2, 1], auto_pad="SAME_{}">(i) y = Flatten(p)'


@pytest.mark.parametrize(
    ("body", "constants", "read_as"),
    [
        (ERF, {"r": math.sqrt(2), "one": 1.0, "half": 0.5}, ["gelu"]),
        (ERF, {"r": 1.41422, "one": 1.0, "half": 0.5}, ["gelu", "stray"]),
        (ERF, {"r": 1.5, "one": 1.0, "half": 0.5}, ["erf", "product"]),
        (ERF, {"r": math.sqrt(2), "one": 2.0, "half": 0.5}, ["erf", "product"]),
        ("s = Mul(x, k) g = Sigmoid(s) y = Mul(x, g)", {"k": 1.702}, ["sigmoid", "product"]),
        (SOFTPLUS, {"k": 3.0, "t": 20.0}, ["softplus"]),
        ("g = Gemm<transB=1, alpha=2.0>(w, x, c) y = Transpose(g)", {"w": WEIGHT.T.double(), "c": [[1.0]] * 3}, []),
        (POOL.format("AveragePool", "LOWER"), {"s": [1, 1, 3, 4]}, []),
        (POOL.format("MaxPool", "UPPER"), {"s": [1, 1, 3, 4]}, ["maximum"] * 3),
        ("c = Concat<axis=1>(x, k) y = Gather<axis=1>(c, i)", {"k": [[7.0, 8.0]], "i": [-1, 0, 12, 0]}, []),
    ],
)
def test_onnx_as_other_exporters_write_it(body, constants, read_as):
    network, run = in_onnx(written(body, **constants))
    assert names(network) == read_as
    assert_encloses(network, run, size=2)


@pytest.mark.parametrize(
    ("body", "constants", "reason"),
    [
        ("y = Floor(x)", {}, "the operator Floor"),
        ("y = Pow(x, k)", {"k": 1.5}, "a power of 1.5"),
        ("over = Greater(x, t) q = Tanh(x) y = Where(over, x, q)", {"t": 0.0}, "the operator Where"),
        ("t = Transpose(x) m = MatMul(t, x) y = Flatten<axis=0>(m)", {}, "two computed matrices"),
        ("s = Softmax(x) y = Gather<axis=1>(s, i)", {"i": [1, 0]}, "after a softmax"),
        ("y = Elu<alpha=-1.0>(x)", {}, "an ELU with a setting"),
        (
            "i = Reshape(x, s) z = Pad(i, n) p = MaxPool<kernel_shape=[2]>(z) y = Flatten(p)",
            {"s": [1, 1, 12], "n": [0, 0, 1, 0, 0, 1]},
            "pads before a MaxPool",
        ),
    ],
)
def test_what_is_not_understood_is_named(body, constants, reason):
    with pytest.raises(Unreadable, match=reason):
        in_onnx(written(body, **constants))


def test_nothing_is_computed_across_a_fixed_batch():
    for body in ("y = ReduceSum(x)", "m = ReduceMean<axes=[1], keepdims=0>(x) y = Sub(x, m)", "y = Transpose(x)"):
        with pytest.raises(Unreadable, match="mixes the rows"):
            read_graph(written(body), {"x": start(WIDTH)[0]}, "y")


def test_a_convolution_past_the_limit_is_refused_before_it_is_written_out():
    (picture,) = observed([ObservationPart(None, (4, 840, 840))])
    with pytest.raises(Unreadable, match=f"{limits.WRITTEN_OUT_WEIGHTS:,} terms"):
        read_layers(nn.Conv2d(4, 32, 8), picture)
