"""The error that each wire type adds to a real layer, on the activations of real text."""

import plait
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = """A rope is made by twisting fibres into yarn, yarn into strands, and strands around each
other. Each twist runs against the one before it, so the rope holds itself together. A braid has no
twist to lose, which is why climbers and sailors came to prefer it: it does not spin under load."""


def capture_layers() -> list[tuple[torch.Tensor, torch.Tensor]]:
    """The input and the weight of every down_proj."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    layers = []
    for block in model.model.layers:
        block.mlp.down_proj.register_forward_pre_hook(
            lambda m, x: layers.append((x[0][0], m.weight))
        )
    model(**AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt"))
    return layers


def row_errors(ranks: int, wire: str, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    def layer(group: plait.Group) -> torch.Tensor:
        return group.linear_all_reduce(
            group.shard(x, "columns"), group.shard(w, "columns"), wire=wire
        )

    exact = x.double() @ w.double().T
    return (plait.spawn(ranks, layer)[0] - exact).norm(dim=1) / exact.norm(dim=1)


def main() -> None:
    layers = capture_layers()
    print(
        "| wire | 2 ranks, mean | 2 ranks, worst | 8 ranks, mean | 8 ranks, worst |\n"
        + "|---" * 5
        + "|"
    )
    for wire in ("fp32", "fp16", "bf16", "int8", "fp8"):
        errors = [
            torch.cat([row_errors(ranks, wire, *layer) for layer in layers]) for ranks in (2, 8)
        ]
        print(f"| {wire} |", " | ".join(f"{e.mean():.1e} | {e.max():.1e}" for e in errors), "|")


if __name__ == "__main__":
    main()
