"""Perplexity on prose.txt in each of parallelize's formats, beside stock transformers' in fp32."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from plait.torch import parallelize
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]


@torch.inference_mode()
def perplexity(model: Any, tokens: torch.Tensor) -> float:
    return model(tokens, labels=tokens).loss.exp().item()


def variants(name: str) -> Iterator[tuple[str, Any]]:
    def load(dtype: torch.dtype) -> Any:
        return AutoModelForCausalLM.from_pretrained(name, dtype=dtype)

    yield "stock, fp32", load(torch.float32)
    yield "stock, fp32 arithmetic on bf16 weights", load(torch.bfloat16).float()
    yield "fp32 model, quantize=bf16", parallelize(load(torch.float32), quantize="bf16")
    for quantize in (None, "int8", "fp8", "int4"):
        yield f"bf16 model, quantize={quantize}", parallelize(load(torch.bfloat16), None, quantize)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    text = Path(__file__).with_name("prose.txt").read_text()
    for name in parser.parse_args().models:
        tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
        print(f"{name}, {tokens.numel()} tokens")
        values = {label: perplexity(model, tokens) for label, model in variants(name)}
        for label, value in values.items():
            print(f"  {label}: {value:.2f} ({value / values['stock, fp32'] - 1:+.2%})")


if __name__ == "__main__":
    main()
