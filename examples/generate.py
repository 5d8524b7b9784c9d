"""Streams text from a Hugging Face model, on one rank or several.

python examples/generate.py HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
plait run -n 2 -- python examples/generate.py openai-community/gpt2 "Once" --quantize int8
"""

import argparse
import time

import plait
import torch
from plait.torch import parallelize
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer


class TimedStreamer(TextStreamer):
    """Notes when the prompt arrives, and then each token."""

    def __init__(self, tokenizer: AutoTokenizer) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.times: list[float] = []

    def put(self, value: torch.Tensor) -> None:
        self.times.append(time.perf_counter())
        super().put(value)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
parser.add_argument("--quantize", choices=["int8", "int4", "fp8"])
parser.add_argument("--sample", action="store_true", help="in place of the likeliest token")
arguments = parser.parse_args()

group = plait.init()
tokenizer = AutoTokenizer.from_pretrained(arguments.model)
model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)
model = parallelize(model, group, arguments.quantize)

if tokenizer.chat_template:
    chat = [{"role": "user", "content": arguments.prompt}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
else:
    inputs = tokenizer(arguments.prompt, return_tensors="pt")

# Every rank generates the same tokens, and the first one prints them.
streamer = TimedStreamer(tokenizer) if group.rank == 0 else None
with torch.inference_mode():
    model.generate(
        **inputs, max_new_tokens=arguments.tokens, do_sample=arguments.sample, streamer=streamer
    )

if streamer:
    start, first, *later = streamer.times
    print(f"\nranks: {group.size}, threads of each: {plait.num_threads()}")
    print(f"prompt: {inputs.input_ids.numel() / (first - start):.1f} tokens/s")
    if later:
        print(f"decoding: {len(later) / (later[-1] - first):.1f} tokens/s")
