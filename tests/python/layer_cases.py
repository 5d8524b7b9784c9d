"""The fused layers as their definitions have them, in float64, and operands to try them on."""

import dataclasses

import numpy as np

LAYERS = [
    "linear_all_reduce",
    "linear_reduce_scatter",
    "all_gather_linear",
    "all_gather_linear_reduce_scatter",
    "dispatch_linear",
    "linear_combine",
]
EXPERT_LAYERS = LAYERS[4:]
SUMMING_LAYERS = [name for name in LAYERS if name not in ("all_gather_linear", "dispatch_linear")]
EXPERTS = 3  # of each team


def divisors(size):
    return [n for n in range(1, size + 1) if size % n == 0]


def arrangements(layer, size):
    """Every grid or team size that fits the group."""
    if layer in EXPERT_LAYERS:
        return [{"tp_size": team} for team in divisors(size)]
    if layer == "all_gather_linear_reduce_scatter":
        grids = [(a, size // a) for a in divisors(size)]
        return [{"grid": grid, "gather_inner": inner} for grid in grids for inner in (True, False)]
    return [{}]


def grid_ranks(options):
    """The rank at [a, s]."""
    gather, reduce = options["grid"]
    ranks = np.arange(gather * reduce)
    if options["gather_inner"]:
        return ranks.reshape(reduce, gather).T
    return ranks.reshape(gather, reduce)


def source_rows(counts, source, expert):
    end = counts[source, : expert + 1].sum()
    return slice(end - counts[source, expert], end)


def expert_rows(counts, source, expert):
    first = expert // EXPERTS * EXPERTS
    begin = counts[:, first:expert].sum() + counts[:source, expert].sum()
    return slice(begin, begin + counts[source, expert])


def products(layer, xs, ws, options):
    """Each rank's result before the epilogue."""
    xs, ws = ([np.asarray(a, np.float64) for a in arrays] for arrays in (xs, ws))
    ranks = range(len(xs))
    if layer in ("linear_all_reduce", "linear_reduce_scatter"):
        total = sum(xs[r] @ ws[r].T for r in ranks)
        return [total] * len(xs) if layer == "linear_all_reduce" else np.array_split(total, len(xs))
    if layer == "all_gather_linear":
        return [np.concatenate(xs) @ w.T for w in ws]
    if layer == "all_gather_linear_reduce_scatter":
        at = grid_ranks(options)
        gathered = [np.concatenate([xs[r] for r in column]) for column in at.T]
        results = {}
        for row in at:
            total = sum(rows @ ws[r].T for rows, r in zip(gathered, row, strict=True))
            results |= dict(zip(row, np.array_split(total, len(row)), strict=True))
        return [results[r] for r in ranks]
    counts, team = options["counts"], options["tp_size"]

    def dispatched(r):
        experts = range(r // team * EXPERTS, (r // team + 1) * EXPERTS)
        return [
            xs[s][source_rows(counts, s, j)] @ ws[r][j % EXPERTS].T for j in experts for s in ranks
        ]

    def combined(r):
        return [
            sum(
                xs[q][expert_rows(counts, r, j)] @ ws[q][j % EXPERTS].T
                for q in range(j // EXPERTS * team, (j // EXPERTS + 1) * team)
            )
            for j in range(counts.shape[1])
        ]

    parts = dispatched if layer == "dispatch_linear" else combined
    return [np.concatenate(parts(r)) for r in ranks]


@dataclasses.dataclass
class Case:
    layer: str
    xs: list
    ws: list
    options: dict

    def call(self, group, w=None, x=None, **more):
        x = self.xs[group.rank] if x is None else x
        w = self.ws[group.rank] if w is None else w
        return getattr(group, self.layer)(x, w, **self.options, **more)

    def wanted(self):
        return products(self.layer, self.xs, self.ws, self.options)

    def magnitudes(self):
        """Each result's sum of absolute terms, on which its rounding error depends."""
        xs, ws = ([abs(np.asarray(a, np.float64)) for a in each] for each in (self.xs, self.ws))
        return products(self.layer, xs, ws, self.options)

    def bounds(self):
        """What fp32 accumulation can lose, in whatever order."""
        terms = sum(x.shape[-1] + 1 for x in self.xs)
        return [terms * 2.0**-24 * magnitude for magnitude in self.magnitudes()]


def make_case(layer, size, options=None, rows=5, n=37, k=29, dtype=np.float32, exact=False, step=1):
    """Every size that may differ between ranks does, by multiples of `step`.

    With `exact` the values are small integers, so that no sum is rounded.
    """
    options = dict(arrangements(layer, size)[-1] if options is None else options)
    random = np.random.default_rng([size, rows, n, k])
    ranks = np.arange(size)
    ms, ns, ks, leading = np.full(size, rows), np.full(size, n), np.full(size, k), ()
    if layer in ("linear_all_reduce", "linear_reduce_scatter"):
        ks += ranks * step
    elif layer == "all_gather_linear":
        ms, ns = rows * ((ranks + 1) % 3), ns + ranks * step
    elif layer == "all_gather_linear_reduce_scatter":
        for (a, s), rank in np.ndenumerate(grid_ranks(options)):
            ms[rank], ns[rank], ks[rank] = rows * ((a + 1) % 3), n + a * step, k + s * step
    else:
        team, leading = options["tp_size"], (EXPERTS,)
        if "counts" not in options:
            counts = random.integers(0, rows + 1, (size, size // team * EXPERTS))
            counts[:, 1], counts[2:3] = 0, 0
            options["counts"] = counts
        counts = options["counts"]
        if layer == "dispatch_linear":
            ms, ns = counts.sum(1), ns + ranks % team * step
        else:
            ms, ks = (
                counts.sum(0).reshape(-1, EXPERTS).sum(1).repeat(team),
                ks + ranks % team * step,
            )

    def values(*shape):
        return (random.integers(-3, 4, shape) if exact else random.normal(size=shape)).astype(dtype)

    xs = [values(m, k) for m, k in zip(ms, ks, strict=True)]
    return Case(layer, xs, [values(*leading, n, k) for n, k in zip(ns, ks, strict=True)], options)


def assert_within(result, wanted, bound):
    assert result.shape == wanted.shape
    error = abs(np.asarray(result, np.float64) - wanted)
    assert (error <= bound).all(), f"off by up to {error.max()}"
