"""The gated MLP that the examples compute, in float64 on one rank."""

import numpy as np
import plait

HIDDEN, INNER = 256, 688


def make_weights(*experts: int) -> tuple[np.ndarray, np.ndarray]:
    """The gate's rows over the up projection's, and the down projection. The same on all ranks."""
    random = np.random.default_rng(0)
    gate_up = random.normal(0, HIDDEN**-0.5, (*experts, 2 * INNER, HIDDEN))
    down = random.normal(0, INNER**-0.5, (*experts, HIDDEN, INNER))
    return gate_up.astype(np.float32), down.astype(np.float32)


def make_tokens(count: int, seed: int = 1) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=(count, HIDDEN)).astype(np.float32)


def mlp(x: np.ndarray, gate_up: np.ndarray, down: np.ndarray) -> np.ndarray:
    gate, up = np.split(x.astype(np.float64) @ gate_up.T, 2, axis=-1)
    return (gate / (1 + np.exp(-gate)) * up) @ down.T


def report(group: plait.Group, result: np.ndarray, wanted: np.ndarray) -> None:
    error = group.all_reduce(np.array(abs(result - wanted).max(initial=0)), op="max")
    if not error < 1e-4:
        raise SystemExit(f"the result is off by {error:.1e}")
    if group.rank == 0:
        print(f"{group.size} ranks match float64 to {error:.1e}")
