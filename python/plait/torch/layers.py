"""Linear layers for inference, on one rank or several."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import plait
from plait.torch.groups import AnyGroup, as_group, before_collective
from plait.torch.packed import PackedLayer, Quantize, is_gated, pack, recipe_of
from plait.torch.unpacked import unpacked


def stores_transposed(layer: object) -> bool:
    """transformers' Conv1D is a linear layer whose weight is [K, N]."""
    kind = type(layer)
    return (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")


def weight_and_bias(source: Any, bias: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
    """[N, K] and [N], from a layer or a weight."""
    weight = source
    if isinstance(source, nn.Linear) or stores_transposed(source):
        weight = source.weight.T if stores_transposed(source) else source.weight
        bias = source.bias if bias is None else bias
    if not isinstance(weight, Tensor) or weight.ndim != 2:
        given = (
            f"shape {list(weight.shape)}" if isinstance(weight, Tensor) else type(weight).__name__
        )
        raise plait.Error(f"a layer needs an nn.Linear or a weight [N, K], not {given}")
    if bias is not None and (not isinstance(bias, Tensor) or bias.shape != weight.shape[:1]):
        raise plait.Error(
            f"the bias must be a tensor of shape [{len(weight)}], as the weight's rows"
        )
    return weight.detach(), None if bias is None else bias.detach()


def unit_of(quantize: Quantize) -> int:
    """Shards end where quantisation groups do, so the weights do not depend on the rank count."""
    return recipe_of(quantize).get("group_size") or 1


class _PackedLinear(PackedLayer):
    def __init__(
        self, function: Callable[..., Tensor], columns: int, source: Any, **facts: Any
    ) -> None:
        whole, _ = weight_and_bias(source)
        super().__init__(
            function, columns, dtype=whole.dtype, is_transposed=stores_transposed(source), **facts
        )
        self.out_features, self.in_features = whole.shape

    @property
    def packed(self) -> plait.PackedWeight:
        return self.sealed.packed  # type: ignore[no-any-return]

    @property
    def weight(self) -> Tensor:
        return unpacked(self.packed, self.sealed.dtype, self.sealed.is_transposed)

    @property
    def bias(self) -> Tensor | None:
        return self.sealed.bias  # type: ignore[no-any-return]

    def extra_repr(self) -> str:
        return f"{self.in_features} -> {self.out_features}, {self.packed}"


class _WithResidual(_PackedLinear):
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:  # type: ignore[override]
        if residual is None:
            return PackedLayer.forward(self, input)
        return PackedLayer.forward(self, input, residual)


def _result_columns(rows: int, activation: str | None) -> int:
    return rows // 2 if is_gated(activation) else rows


def _copy_of(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.to(copy=True)


class Linear(_WithResidual):
    """`layer(x)` or `layer(x, residual)` is activation(x wᵀ + bias) + residual.

    `source` is an nn.Linear or a weight [N, K]. It is copied.
    """

    def __init__(
        self,
        source: nn.Module | Tensor,
        bias: Tensor | None = None,
        *,
        activation: Any = None,
        quantize: Quantize = None,
    ) -> None:
        weight, bias = weight_and_bias(source, bias)
        packed, bias = pack(weight, quantize, activation), _copy_of(bias)

        def function(x: Tensor, residual: Tensor | None = None) -> Any:
            return plait.linear(x, packed, bias, activation, residual)

        columns = _result_columns(len(weight), activation)
        super().__init__(function, columns, source, packed=packed, bias=bias)


class ColumnParallelLinear(_PackedLinear):
    """Each rank makes the result's columns in its `span`, or with `gather_output` gets them all.

    Every rank passes the whole weight, and keeps its shard. Shards end on multiples of `align`.
    """

    def __init__(
        self,
        source: nn.Module | Tensor,
        bias: Tensor | None = None,
        *,
        group: AnyGroup = None,
        gather_output: bool = False,
        align: int | None = None,
        activation: Any = None,
        out_dtype: torch.dtype | None = None,
        quantize: Quantize = None,
    ) -> None:
        weight, bias = weight_and_bias(source, bias)
        ranks, unit = as_group(group), align or unit_of(quantize)
        total, gated = _result_columns(len(weight), activation), is_gated(activation)
        spans = [plait.shard_range(total, rank, ranks.size, unit) for rank in range(ranks.size)]
        widths = [end - begin for begin, end in spans]
        own = (
            ranks.shard(weight, "rows", unit, gated) if gated else weight[slice(*spans[ranks.rank])]
        )
        packed = pack(own, quantize, activation)
        if bias is not None:
            bias = ranks.shard(bias, "rows", unit, gated)

        def local(x: Tensor) -> Any:
            return plait.linear(x, packed, bias, activation, out_dtype=out_dtype)

        def gathered(x: Tensor) -> Any:
            part = before_collective(ranks, local, x)
            leading = part.shape[:-1]
            counts = [leading.numel() * width for width in widths]
            flat = ranks.all_gather(part.view(-1), counts)
            if leading.numel() == 1:
                return flat.view(*leading, total)
            parts = zip(flat.split(counts), widths, strict=True)
            return torch.cat([each.view(*leading, width) for each, width in parts], -1)

        gathers = gather_output and ranks.size > 1
        function, columns = (gathered, total) if gathers else (local, widths[ranks.rank])
        super().__init__(function, columns, source, out_dtype=out_dtype, packed=packed, bias=bias)
        self.span = spans[ranks.rank]


class RowParallelLinear(_WithResidual):
    """Each rank multiplies the columns of x in its `span`, and all get the sum.

    x has just those columns, or all. The bias, the activation and a residual apply after the sum.
    Every rank passes the whole weight. Spans end on multiples of `align`, unless each is given.
    """

    def __init__(
        self,
        source: nn.Module | Tensor,
        bias: Tensor | None = None,
        *,
        group: AnyGroup = None,
        align: int | None = None,
        span: tuple[int, int] | None = None,
        activation: Any = None,
        quantize: Quantize = None,
    ) -> None:
        weight, bias = weight_and_bias(source, bias)
        ranks, depth = as_group(group), weight.shape[1]
        begin, end = span or plait.shard_range(
            depth, ranks.rank, ranks.size, align or unit_of(quantize)
        )
        if not 0 <= begin <= end <= depth:
            raise plait.Error(f"the span {span} does not lie within the weight's {depth} columns")
        packed, bias = pack(weight[:, begin:end], quantize, activation), _copy_of(bias)
        multiply: Any = ranks.linear_all_reduce if ranks.size > 1 else plait.linear
        is_part = end - begin != depth

        def function(x: Tensor, residual: Tensor | None = None) -> Any:
            if is_part and x.shape[-1] == depth:
                x = x[..., begin:end]
            return multiply(x, packed, bias, residual=residual, activation=activation)

        columns = _result_columns(len(weight), activation)
        super().__init__(function, columns, source, packed=packed, bias=bias)
        self.span = begin, end
