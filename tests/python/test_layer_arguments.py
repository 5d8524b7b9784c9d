import numpy as np
import plait
import pytest
from layer_cases import LAYERS, arrangements, make_case
from ranks import errors_of

pytestmark = pytest.mark.usefixtures("device")


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


X, W, EXPERTS = ones(2, 8), ones(4, 8), ones(1, 4, 8)
COUNTS = [[1, 1], [1, 1]]
GRID = "all_gather_linear_reduce_scatter"


@pytest.mark.parametrize("where", [2, "ab"])
@pytest.mark.parametrize(
    ("layer", "usual", "odd", "words"),
    [
        ("linear_all_reduce", {}, {"w": ones(5, 8)}, "N=5 but rank 0 passed weights with N=4"),
        ("linear_all_reduce", {}, {"x": ones(3, 8)}, "3 float32 rows but rank 0 passed 2"),
        ("linear_all_reduce", {}, {"x": ones(2, 8, dtype="e")}, "dtype float16"),
        ("linear_all_reduce", {}, {"wire": "bf16"}, "wire=bfloat16"),
        ("linear_all_reduce", {}, {"bias": ones(4)}, "passed a bias"),
        ("linear_all_reduce", {}, {"norm": (ones(4), 1e-5)}, "passed a norm"),
        ("linear_reduce_scatter", {}, {"activation": "relu"}, "activation=relu"),
        ("linear_reduce_scatter", {}, {"out_dtype": "float16"}, "out_dtype=float16"),
        ("all_gather_linear", {}, {"x": ones(2, 9), "w": ones(4, 9)}, "K=9"),
        (GRID, {"grid": (1, 2)}, {"grid": (2, 1)}, "grid with A=2"),
        (GRID, {"grid": (1, 2)}, {"gather_inner": False}, "gather_inner=False"),
        (GRID, {"grid": (1, 2)}, {"w": ones(5, 8)}, "N=5"),
        ("dispatch_linear", {"counts": COUNTS}, {"counts": [[0, 2], [1, 1]]}, "counts"),
        ("dispatch_linear", {"counts": COUNTS}, {"counts": [[2], [2]], "tp_size": 2}, "tp_size=2"),
        ("linear_combine", {"counts": COUNTS}, {"counts": [[0, 1], [1, 1]]}, "counts"),
        # One rank's own mistakes.
        ("linear_all_reduce", {}, {"w": ones(4, 9)}, "[4, 9]"),
        ("linear_all_reduce", {}, {"wire": "int32"}, "wire must be"),
        ("linear_all_reduce", {}, {"norm": (ones(5), 1e-5)}, "the norm's weight has shape [5]"),
        ("linear_all_reduce", {}, {"out": ones(2, 5)}, "out is float32 [2, 5]"),
        (GRID, {"grid": (1, 2)}, {"grid": (2, 2)}, "does not hold the group's 2 ranks"),
        ("dispatch_linear", {"counts": COUNTS}, {"counts": [[1, 1], [3, -1]]}, "negative"),
        ("dispatch_linear", {"counts": COUNTS}, {"x": ones(3, 8)}, "x has 3 rows"),
        ("dispatch_linear", {"counts": COUNTS}, {"out": ones(1, 4)}, "out is float32 [1, 4]"),
    ],
)
def test_every_rank_gets_an_error_that_names_the_field(where, layer, usual, odd, words):
    def body(group):
        options = {"x": X, "w": EXPERTS if "counts" in usual else W} | usual
        options |= odd if group.rank == 1 else {}
        getattr(group, layer)(options.pop("x"), options.pop("w"), **options)

    for message in errors_of(where, body):
        assert message is not None and words in message and "rank 1" in message, message


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layers_shape_is_known_without_a_group(layer):
    for options in arrangements(layer, 6):
        case = make_case(layer, 6, options)
        rows = {"counts": [len(x) for x in case.xs]} if "gather" in layer else {}
        for rank, (x, w, wanted) in enumerate(zip(case.xs, case.ws, case.wanted(), strict=True)):
            assert (
                plait.infer_shape(layer, x, w, rank=rank, size=6, **case.options, **rows)
                == wanted.shape
            )


@pytest.mark.parametrize(
    ("operation", "options", "rows"),
    [
        ("all_reduce", {}, 7),
        ("reduce_scatter", {}, 2),
        ("scatter", {"counts": [1, 6, 0]}, 6),
        ("gather", {}, 21),
        ("all_gather", {"counts": [1, 7, 0]}, 8),
        ("all_to_all", {}, 6),
        ("all_to_all", {"send_counts": [3, 4, 0], "recv_counts": [1, 4, 9]}, 14),
    ],
)
def test_a_collectives_shape_is_known_without_a_group(operation, options, rows):
    assert plait.infer_shape(operation, (7, 5), rank=1, size=3, **options) == (rows, 5)


@pytest.mark.cpu_only("a plan keeps its arrays, so it cannot work on copies")
def test_plans_repeat_a_call():
    def body(group):
        x = ones(2, 8) * (group.rank + 1)
        out = np.zeros((2, 4), np.float32)
        layer = group.plan("linear_all_reduce", x, plait.pack(W), bias=ones(4), out=out)
        gather = group.plan("gather", x, root=1, counts=[2, 2])
        largest = group.plan("all_reduce", x, op="max")
        assert not out.any()
        for step in range(1, 4):
            assert layer.run(x * step) is out
            np.testing.assert_array_equal(out, ones(2, 4) * (24 * step + 1))
            np.testing.assert_array_equal(largest(x * step), X * 2 * step)
            gathered = gather(x * step)
            if group.rank == 1:
                np.testing.assert_array_equal(gathered, np.r_[X, 2 * X] * step)
            else:
                assert gathered is None
        largest(ones(3, 8))

    for message in errors_of(2, body):
        assert "x is float32 [3, 8] but the plan is for float32 [2, 8]" in message


def test_torch_tensors_come_back_as_torch_tensors():
    torch = pytest.importorskip("torch")

    def body(group):
        x = torch.full((2, 8), group.rank + 1.0, dtype=torch.bfloat16)
        w = torch.nn.Parameter(torch.ones(4, 8, dtype=torch.bfloat16))
        shared = group.empty((2, 8), torch.bfloat16).copy_(x)
        assert group.all_reduce(shared, out=shared) is shared
        return shared, group.linear_all_reduce(x, plait.pack(w))

    for total, product in plait.spawn(2, body):
        assert torch.equal(total, torch.full((2, 8), 3.0, dtype=torch.bfloat16))
        assert torch.equal(product, torch.full((2, 4), 24.0, dtype=torch.bfloat16))
