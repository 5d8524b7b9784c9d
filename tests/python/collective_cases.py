"""The collectives as their definitions have them, and data to try them on."""

import numpy as np

# The algorithms of each, beside one_shot.
NAMED = {
    "all_reduce": ["two_shot", "hierarchical", "ring", "halving_doubling", "binomial_tree"],
    "reduce": ["two_shot", "hierarchical", "binomial_tree"],
    "reduce_scatter": ["hierarchical", "pairwise", "ring", "halving_doubling"],
    "all_gather": ["hierarchical", "pairwise", "ring", "halving_doubling", "bruck"],
    "broadcast": ["two_shot", "hierarchical", "binomial_tree"],
    "scatter": ["binomial_tree"],
    "gather": ["binomial_tree"],
    "all_to_all": ["pairwise", "bruck"],
}
ROOTED = {"reduce", "broadcast", "scatter", "gather"}


def data(rank, shape, dtype=np.float32):
    return np.random.default_rng(rank).integers(-50, 50, shape).astype(dtype)


def expected(operation, inputs, rank, root):
    def part(array):
        return np.array_split(array, len(inputs))[rank]

    if operation in ("reduce", "gather") and rank != root:
        return None
    return {
        "all_reduce": lambda: sum(inputs),
        "reduce": lambda: sum(inputs),
        "reduce_scatter": lambda: part(sum(inputs)),
        "all_gather": lambda: np.concatenate(inputs),
        "gather": lambda: np.concatenate(inputs),
        "broadcast": lambda: inputs[root],
        "scatter": lambda: part(inputs[root]),
        "all_to_all": lambda: np.concatenate([part(x) for x in inputs]),
    }[operation]()


def call(group, operation, x, root, **options):
    return getattr(group, operation)(x, *([root] if operation in ROOTED else []), **options)


def assert_same(result, wanted):
    if wanted is None:
        assert result is None
    else:
        np.testing.assert_array_equal(result, wanted, strict=True)
