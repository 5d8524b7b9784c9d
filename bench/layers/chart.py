"""The README's chart."""


def draw_gains(gains: dict[tuple[str, str], float], path: str) -> None:
    """A bar for each layer and dtype."""
    from matplotlib.figure import Figure

    layers = list(dict.fromkeys(layer for layer, _ in gains))
    dtypes = list(dict.fromkeys(dtype for _, dtype in gains))
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(dtypes)
    for index, (dtype, colour) in enumerate(
        zip(dtypes, ["#1f5fa8", "#e08a1e", "#3f8f5f"], strict=False)
    ):
        places = [row - 0.4 + height * (index + 0.5) for row in range(len(layers))]
        bars = axes.barh(
            places,
            [gains[layer, dtype] for layer in layers],
            height * 0.9,
            color=colour,
            label=dtype,
        )
        axes.bar_label(bars, fmt="%.1f×", padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(layers)), layers, family="monospace", fontsize=9)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("times as fast as PyTorch with Gloo, on two ranks of one core")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(dtypes), frameon=False)
    figure.savefig(path, dpi=110)
