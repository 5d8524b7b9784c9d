import numpy as np
import plait
import pytest


def test_shards_end_on_group_boundaries():
    ranges = [plait.shard_range(640, rank, 3, align=128) for rank in range(3)]
    assert ranges == [(0, 256), (256, 512), (512, 640)]


@pytest.mark.parametrize(
    ("extent", "size", "align"), [(10, 4, 1), (3, 5, 1), (100, 3, 32), (0, 2, 8)]
)
@pytest.mark.parametrize(("by", "axis"), [("rows", 1), ("columns", 2)])
def test_shards_make_up_the_weight(extent, size, align, by, axis):
    weight = np.random.default_rng(0).normal(size=(2, extent, extent))
    shards = [plait.shard(weight, by, rank, size, align) for rank in range(size)]
    np.testing.assert_array_equal(np.concatenate(shards, axis), weight)
    ends = np.cumsum([shard.shape[axis] for shard in shards])
    assert all(end % align == 0 or end == extent for end in ends)
    assert not any(np.shares_memory(shard, weight) for shard in shards)


@pytest.mark.usefixtures("device")
def test_a_gated_shard_has_its_part_of_the_gate_and_of_the_up_projection():
    np.testing.assert_array_equal(
        plait.shard(np.arange(10), "rows", 1, 2, gated=True), [3, 4, 8, 9]
    )


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_sorting_is_stable_and_is_undone_with_the_routers_weights(index_type):
    random = np.random.default_rng(0)
    x = random.integers(-9, 9, (50, 7)).astype(np.float32)
    choices = random.choice([0, 2, 3, 5], (50, 3)).astype(index_type)
    weights = random.integers(1, 5, (50, 3)).astype(np.float32)
    rows, counts, positions = plait.sort_by_expert(x, choices, 7)
    np.testing.assert_array_equal(rows, x[np.argsort(choices.ravel(), kind="stable") // 3])
    np.testing.assert_array_equal(counts, np.bincount(choices.ravel(), minlength=7))
    rows *= np.repeat(np.arange(7), counts)[:, None]
    wanted = x * (weights * choices).sum(1, keepdims=True)
    np.testing.assert_array_equal(plait.unsort(rows, positions, weights), wanted)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: plait.shard(x, "rows", 2, 2), "no rank 2 among 2"),
        (lambda x: plait.shard(x, "heads", 0, 2), "'rows' or 'columns'"),
        (lambda x: plait.shard(x, "rows", 0, 2, align=0), "cannot align to 0"),
        (lambda x: plait.sort_by_expert(x, np.array([0, 4, 1]), 4), "token 1 has 4 in"),
        (lambda x: plait.sort_by_expert(x, np.array([0, 1]), 4), "a row for each of 2 tokens"),
        (lambda x: plait.unsort(x, np.array([[0, 3]])), "token 0 has 3 in positions"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(plait.Error, match=words):
        call(np.ones((3, 2), np.float32))
