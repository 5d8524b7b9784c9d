"""generate() in bf16 on two cores: stock transformers, and Plait on one rank and on two."""

import argparse
import collections
import itertools
import logging
import multiprocessing
import os
import statistics
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

import plait
import torch
from plait._core.kernels import _measure_limits
from plait.torch import parallelize
from transformers import AutoModelForCausalLM, LlamaConfig
from transformers.utils.logging import disable_progress_bar

# The sizes of Llama 3.2 1B.
LLAMA_1B = LlamaConfig(
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    tie_word_embeddings=True,
)
SHORT_PROMPT, LONG_PROMPT, NEW_TOKENS = 8, 512, 24


def save_random_llama(folder: Path) -> None:
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(LLAMA_1B, dtype=torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    for weight in model.parameters():
        weight.data.uniform_(*((-0.035, 0.035) if weight.ndim > 1 else (0.9, 1.1)))
    model.save_pretrained(folder)


class Clock:
    """A streamer. Its first time is the prompt's."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


@torch.inference_mode()
def generate(model: Any, length: int) -> tuple[float, float, list[float]]:
    """The seconds to the first token and for each later one, and the first token's logits."""
    clock = Clock()
    prompt = torch.randint(1000, (1, length), generator=torch.Generator().manual_seed(0))
    result = model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        eos_token_id=None,
        streamer=clock,
        output_logits=True,
        return_dict_in_generate=True,
    )
    first, *later = (end - start for start, end in itertools.pairwise(clock.times))
    return first, statistics.median(later), result.logits[0][0].tolist()


def serve(pipe: Any, name: str, formats: list[str], cores: set[int], *membership: Any) -> None:
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(len(cores))
    plait.set_num_threads(len(cores))
    disable_progress_bar()
    logging.disable(logging.WARNING)
    group = plait.connect(*membership, timeout=None)
    models = {}
    for kind in formats:
        models[kind] = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
        if kind != "stock":
            parallelize(models[kind], group, None if kind == "bf16" else kind)
    pipe.send("ready")
    for kind, length in iter(pipe.recv, None):
        pipe.send(generate(models[kind], length))


def start(name: str, formats: list[str], shares: list[set[int]]) -> list[Any]:
    context, job, pipes = multiprocessing.get_context("fork"), uuid.uuid4().hex, []
    for rank, cores in enumerate(shares):
        own, other = context.Pipe()
        arguments = other, name, formats, cores, rank, len(shares), job
        context.Process(target=serve, args=arguments, daemon=True).start()
        other.close()
        pipes.append(own)
    return pipes


def compare(name: str, formats: list[str], rounds: int, lengths: list[int]) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    teams = {
        "1 × 2": start(name, formats, [set(cores)]),
        "2 × 1": start(name, [kind for kind in formats if kind != "stock"], [{c} for c in cores]),
    }
    for pipe in itertools.chain(*teams.values()):
        pipe.recv()
    times = collections.defaultdict(lambda: collections.defaultdict(list))
    references, similarities, bandwidths = {}, collections.defaultdict(list), []
    for turn, length, kind, team in itertools.product(range(rounds), lengths, formats, teams):
        # Stock's long prefill may take a minute, so it runs once.
        if kind == "stock" and (team == "2 × 1" or (turn > 0 and length == LONG_PROMPT)):
            continue
        if kind == formats[-1] and team == "1 × 2":
            bandwidths.append(_measure_limits(len(cores))["read"] / 1e9)
        for pipe in teams[team]:
            pipe.send((kind, length))
        first, later, logits = [pipe.recv() for pipe in teams[team]][-1]
        times[kind, team][f"decode after {length}"].append(1 / later)
        if length == LONG_PROMPT:
            times[kind, team][f"prefill of {length}"].append(length / first)
        pair = torch.tensor([references.setdefault(length, logits), logits])
        similarities[kind, team].append(pair.corrcoef()[0, 1].item())
    for pipe in itertools.chain(*teams.values()):
        pipe.send(None)
    report(times, similarities)
    print("Memory gave, in GB/s:", *(f"{each:.0f}" for each in bandwidths))


def report(times: dict[Any, dict[str, list[float]]], similarities: dict[Any, list[float]]) -> None:
    base = next(iter(times.values()))
    print(f"| tokens/s | ranks × threads | {' | '.join(base)} | correlation of logits |")
    print("|---" * (len(base) + 3) + "|")
    for (kind, team), columns in times.items():
        cells = []
        for column, rates in columns.items():
            rate = statistics.median(rates)
            spread, ratio = (max(rates) - min(rates)) / 2, rate / statistics.median(base[column])
            cells.append(f"{rate:.1f} ± {spread:.1f}, **{ratio:.2f}×**")
        print(f"| {kind} | {team} | {' | '.join(cells)} | {min(similarities[kind, team]):.4f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a name or folder; else a random Llama of 1.2B")
    parser.add_argument("--formats", nargs="+", default=["stock", "bf16", "int8", "int4"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prompts", type=int, nargs="+", default=[SHORT_PROMPT, LONG_PROMPT])
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # a forked child cannot use its parent's pool
    with tempfile.TemporaryDirectory() as folder:
        if arguments.model is None:
            save_random_llama(Path(folder))
        compare(arguments.model or folder, arguments.formats, arguments.rounds, arguments.prompts)


if __name__ == "__main__":
    main()
