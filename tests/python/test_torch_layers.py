"""The layers of plait.torch, beside torch's own."""

import copy
import io

import plait
import pytest
import torch
import torch.nn.functional as F
from plait.torch import ColumnParallelLinear, Linear, MoE, RowParallelLinear
from ranks import errors_of, on_ranks
from torch import nn
from torch.testing import assert_close
from torch_ranks import on_processes

PLACES = [1, 2, 3, "aba"]


def randn(*shape, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, generator=generator) / shape[-1] ** 0.5


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_linear(dtype):
    source = nn.Linear(37, 22).to(dtype)
    x, residual = randn(2, 3, 37).to(dtype), randn(2, 3, 11).to(dtype)
    exact = F.linear(x.float(), source.weight.float(), source.bias.float())
    layer, gated = Linear(source), Linear(source, activation="swiglu")
    assert torch.equal(layer.weight, source.weight)
    nn.init.zeros_(source.bias)  # the layers have copies
    assert_close(layer(x), exact.to(dtype))
    assert_close(layer(input=x, residual=None), exact.to(dtype))
    assert_close(gated(x, residual=residual), (swiglu(exact) + residual).to(dtype))


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize(("rows", "inner"), [(1, 50), (7, 50), (0, 50), (3, 2)])
def test_a_column_and_a_row_layer_make_an_mlp(where, rows, inner):
    up, up_bias, down, bias = randn(2 * inner, 19), randn(2 * inner), randn(13, inner), randn(13)
    x, residual = randn(1, rows, 19), randn(1, rows, 13)
    hidden = swiglu(F.linear(x, up, up_bias))
    expected = F.linear(hidden, down, bias) + residual

    def body(group):
        column = ColumnParallelLinear(up, up_bias, group=group, activation="swiglu")
        row = RowParallelLinear(down, bias, group=group)
        assert_close(column(x), hidden[..., slice(*column.span)])
        assert_close(row(column(x), residual), expected)
        assert_close(row(hidden, residual), expected)
        gathering = ColumnParallelLinear(up, up_bias, group=group, gather_output=True)
        assert_close(gathering(x), F.linear(x, up, up_bias))

    on_ranks(where, body)


@pytest.mark.parametrize("quantize", ["int8", "int4", {"kind": "int4", "group_size": 128}])
def test_shards_end_where_quantisation_groups_do(quantize):
    weight, x = randn(24, 640), randn(5, 640)
    whole = Linear(weight, quantize=quantize)

    def body(group):
        layer = RowParallelLinear(weight, group=group, quantize=quantize)
        assert torch.equal(layer.weight, whole.weight[:, slice(*layer.span)])
        assert_close(layer(x), whole(x))

    on_ranks(3, body)


def mixture(x, router, up, down, top_k, activation, normalize):
    weights, choices = F.linear(x, router).softmax(-1).topk(top_k)
    weights = weights / weights.sum(-1, keepdim=True) if normalize else weights
    hidden = activation(torch.einsum("th,tkih->tki", x, up[choices]))
    return torch.einsum("tki,tkhi,tk->th", hidden, down[choices], weights)


@pytest.mark.parametrize("where", PLACES)
@pytest.mark.parametrize("own_tokens", [False, True])
@pytest.mark.parametrize(("activation", "normalize"), [("swiglu", True), ("relu", False)])
def test_moe(where, own_tokens, activation, normalize):
    router, down = 9 * randn(5, 24), randn(5, 24, 20)
    up, function = (randn(5, 40, 24), swiglu) if normalize else (randn(5, 20, 24), F.relu)
    options = {"activation": activation, "normalize": normalize, "own_tokens": own_tokens}

    def body(group):
        layer = MoE(router, up, down, 2, group=group, **options)
        for tokens in (1, 9):
            x = 4 * randn(tokens * (group.rank + 2) % 3 * 4 if own_tokens else tokens, 24)
            expected = mixture(x, router, up, down, 2, function, normalize)
            assert_close(layer(x[None]), expected[None])

    on_ranks(where, body)


def test_one_ranks_bad_tokens_raise_on_all():
    def body(group):
        layer = MoE(randn(4, 8), randn(4, 8, 8), randn(4, 8, 4), 2, group=group, own_tokens=True)
        layer(randn(3, 8 + group.rank))

    assert all("9" in message for message in errors_of(2, body))


def all_layers(group=None):
    return nn.Sequential(
        Linear(randn(16, 8), activation="gelu"),
        ColumnParallelLinear(randn(11, 16), group=group),
        nn.Tanh(),
        RowParallelLinear(randn(16, 11), randn(16), group=group),
        MoE(randn(4, 16), randn(4, 12, 16), randn(4, 16, 6), 2, group=group),
        ColumnParallelLinear(randn(7, 16), group=group, gather_output=True),
    )


def compiled_in_one_graph(rank, size):
    model = all_layers()
    assert model[1].span == plait.shard_range(11, rank, size)  # it found torch's default group
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 5):
        x = randn(rows, 8).requires_grad_()
        assert torch.equal(compiled(x), model(x.detach()))
    with pytest.raises(plait.Error, match="for inference"):
        compiled(x).sum().backward()


def test_layers_compile_with_no_graph_break():
    on_processes("aa", compiled_in_one_graph)


def test_layers_compile_with_inductor():
    model, x = all_layers(), randn(3, 8)
    del model[2]  # which would only wait for a C++ compiler
    assert torch.equal(torch.compile(model, fullgraph=True)(x), model(x))


def test_a_backward_pass_is_refused():
    for layer in (Linear(randn(8, 8)), MoE(randn(2, 8), randn(2, 8, 8), randn(2, 8, 4), 1)):
        x = randn(3, 8).requires_grad_()
        y = layer(x)
        assert torch.equal(y, layer(x.detach()))
        with pytest.raises(plait.Error, match="for inference"):
            y.sum().backward()
    with pytest.raises(plait.Error, match="for inference"):
        Linear(randn(8, 8))(randn(3, 8), x).sum().backward()


def test_a_layer_is_copied_but_not_saved_moved_or_changed():
    layer, x = Linear(randn(8, 8), randn(8)), randn(3, 8)
    expected = layer(x)
    layer = copy.deepcopy(layer).bfloat16().cpu()
    assert torch.equal(layer(x.requires_grad_()), expected)
    for action, text in [
        (layer.state_dict, "cannot be saved"),
        (lambda: layer.load_state_dict({}, strict=False), "cannot be saved or loaded"),
        (lambda: torch.save(layer, io.BytesIO()), "cannot be saved"),
        (lambda: layer.to("meta"), "cannot move to meta"),
        (lambda: layer.weight.data.zero_(), "cannot be changed"),
        (lambda: layer.weight[2:].zero_(), "cannot be changed"),
    ]:
        with pytest.raises(plait.Error, match=text):
            action()


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: Linear(8, 4), "not int"),
        (lambda: Linear(randn(4)), r"not shape \[4\]"),
        (lambda: Linear(randn(4, 8), randn(8)), r"shape \[4\]"),
        (lambda: Linear(randn(4, 8), quantize="int3"), "int8, int4, fp8"),
        (lambda: Linear(randn(4, 8), activation="tanh"), "tanh"),
        (lambda: Linear(randn(4, 8))(randn(2, 7)), "7"),
        (lambda: RowParallelLinear(randn(4, 8), span=(4, 9)), "8 columns"),
        (lambda: RowParallelLinear(randn(4, 8), group=2), "not int"),
        (lambda: MoE(randn(2, 8), randn(2, 4, 8), randn(2, 8, 4), 1), r"\[E, 2I, H\]"),
        (lambda: MoE(randn(3, 8), randn(2, 8, 8), randn(2, 8, 4), 1), r"must be \[2, 8\]"),
        (lambda: MoE(randn(2, 8), randn(2, 8, 8), randn(2, 8, 4), 3), "from 1 to the 2"),
    ],
)
def test_bad_arguments(make, text):
    with pytest.raises(plait.Error, match=text):
        make()
