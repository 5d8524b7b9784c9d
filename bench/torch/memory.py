"""What parallelize adds to a rank's resident memory, beside the weights that it keeps."""

import argparse
import ctypes
import gc
import re
from pathlib import Path
from typing import Any

import plait
import torch
from plait.torch import parallelize
from transformers import AutoModelForCausalLM


def resident_bytes() -> int:
    return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def growth(name: str, quantize: str | None) -> tuple[Any, int]:
    """The converted model, and how much the process grew to hold it."""

    def load(**options: int) -> Any:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16, **options)
        return parallelize(model, quantize=quantize)

    load(num_hidden_layers=1)  # brings in the code that loading needs
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    before = resident_bytes()
    model = load()
    return model, resident_bytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--quantize")
    arguments = parser.parse_args()
    model, grown = growth(arguments.model, arguments.quantize)
    packed = [getattr(module, "packed", None) for module in model.modules()]
    shard = sum(each.nbytes for each in packed if isinstance(each, plait.PackedWeight))
    replicated = sum(weight.nbytes for weight in model.parameters())
    print(
        f"rank {plait.init().rank}: {grown / 1e6:.0f} MB for a shard of {shard / 1e6:.0f} and "
        f"{replicated / 1e6:.0f} replicated: {grown / (shard + replicated) - 1:+.1%}"
    )


if __name__ == "__main__":
    main()
