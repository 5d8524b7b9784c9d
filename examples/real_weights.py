"""A row-parallel layer on real weights, checked against float64.

    plait run -n 2 -- python examples/real_weights.py

It needs huggingface_hub, safetensors and ml_dtypes, and downloads 270 MB.
"""

import ml_dtypes
import numpy as np
import plait
from huggingface_hub import hf_hub_download
from safetensors import safe_open

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load_weight(name: str) -> np.ndarray:
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), framework="numpy") as file:
        return file.get_tensor(name)


def main() -> None:
    group = plait.init()
    weight = load_weight("model.layers.7.mlp.down_proj.weight")
    x = np.random.default_rng(0).normal(size=(16, weight.shape[1])).astype(ml_dtypes.bfloat16)

    packed = plait.pack(group.shard(weight, "columns"))
    result = group.linear_all_reduce(group.shard(x, "columns"), packed, out_dtype="float32")

    x, weight = x.astype(np.float64), weight.astype(np.float64)
    error = abs(result - x @ weight.T)
    # The most that adding K terms in fp32 can lose.
    bound = weight.shape[1] * 2.0**-24 * (abs(x) @ abs(weight).T)
    if not (error <= bound).all():
        raise SystemExit(f"rank {group.rank} is off by up to {error.max():.1e}")
    if group.rank == 0:
        print(f"{group.size} ranks match float64 to {error.max():.1e}")


if __name__ == "__main__":
    main()
