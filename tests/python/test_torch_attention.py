"""The kernels between a transformer's linear layers, beside their definitions in fp64."""

import plait
import pytest
import torch
import torch.nn.functional as F
from plait._core.kernels import _instruction_sets, _use_instruction_set
from plait._core.torch_support import attend, rms_norm, split_heads
from torch.testing import assert_close

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


@pytest.fixture(autouse=True, params=_instruction_sets())
def instruction_set(request):
    usual = plait.instruction_set()
    _use_instruction_set(request.param)
    torch.manual_seed(0)
    yield
    _use_instruction_set(usual)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rms_norm(dtype):
    x, weight = torch.randn(300, 2, 70).to(dtype).transpose(0, 1), torch.randn(70).to(dtype)
    expected = F.rms_norm(x.double(), [70], weight.double(), 0.1)
    assert_close(rms_norm(x, weight, 0.1), expected.to(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("width", "sequences"), [(64, 1), (22, 3)])
@pytest.mark.parametrize("has_norms", [False, True])
def test_split_heads(dtype, width, sequences, has_norms):
    x = torch.randn(3, 40, 9 * width).to(dtype)
    cos, sin = torch.randn(2, sequences, 40, width).to(dtype)
    weights = torch.randn(2, width).to(dtype)
    expected = list(x.unflatten(-1, (9, width)).transpose(1, 2).split([5, 2, 2], 1))
    for i, weight in enumerate(weights):
        heads = (rms_norm(expected[i], weight, 0.1) if has_norms else expected[i]).double()
        first, second = heads.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
        expected[i] = (heads * cos[:, None] + turned * sin[:, None]).to(dtype)
    norms = (*weights, 0.1) if has_norms else ()
    assert_close(list(split_heads(x, cos, sin, 5, *norms)), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("width", "positions"), [(64, 301), (46, 5), (6, 1)])
@pytest.mark.parametrize(("heads", "per_key", "offset"), [(3, 1, 0), (8, 4, 0), (11, 7, 5)])
def test_attend(dtype, width, positions, heads, per_key, offset):
    key_of_head = (torch.arange(heads) + offset) // per_key
    queries = torch.randn(3, heads, 1, width).to(dtype)
    cache = torch.randn(2, 3, positions + 2, key_of_head[-1] + 1, width).to(dtype)
    keys, values = cache[:, :, 2:].transpose(2, 3)
    visible = torch.rand(3, 1, 1, positions) < 0.7
    visible[1] = False
    for mask in (None, visible, visible[:1]):
        shared = [x[:, key_of_head].double() for x in (keys, values)]
        expected = F.scaled_dot_product_attention(queries.double(), *shared, mask, scale=0.3)
        result = attend(queries, keys, values, 0.3, per_key, offset, mask)
        assert_close(result, expected.view(3, 1, -1).to(dtype))


def test_attend_keeps_nan_and_survives_large_scores():
    queries, keys, values = torch.ones(1, 1, 1, 8), torch.zeros(1, 1, 3, 8), torch.randn(1, 1, 3, 8)
    keys[:, :, 1] = 1e30
    assert torch.equal(attend(queries, keys, values, 1, 1, 0, None), values[:, :, 1])
    keys[:, :, 2] = torch.nan
    assert attend(queries, keys, values, 1, 1, 0, None).isnan().all()


def test_shapes_that_disagree_are_refused():
    x = torch.ones(1, 2, 1, 8)
    for call, text in [
        (lambda: rms_norm(x, torch.ones(7), 0.1), r"\[8\], not float32 \[7\]"),
        (lambda: split_heads(torch.ones(1, 1, 40), x[0, :1], x[0, :1], 2), "40 columns"),
        (lambda: split_heads(torch.ones(1, 3, 32), x[0, :1], x[0, :1], 2), "cos must be"),
        (lambda: attend(x, x, x, 1, 2, 0, None), "keys must be"),
        (lambda: attend(x, x, x.half(), 1, 1, 0, None), "values must be float32"),
        (lambda: attend(x, x, x, 1, 1, 0, torch.ones(1, 1, 1, 2) > 0), "visible must be"),
    ]:
        with pytest.raises(plait.Error, match=text):
            call()
