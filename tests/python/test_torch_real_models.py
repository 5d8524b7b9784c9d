"""parallelize on trained models, which are downloaded from the Hugging Face Hub."""

import copy
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from plait.torch import parallelize
from ranks import PLAIT, finish, on_ranks
from torch_ranks import on_processes, one_torch_thread  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).parents[2]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module", params=[SMOL, "openai-community/gpt2"])
def trained(request):
    model = AutoModelForCausalLM.from_pretrained(request.param, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(request.param)
    return model, lambda text: tokenizer(text, return_tensors="pt").input_ids


def copy_of(model):
    """Its parameters are new objects over the same memory."""
    weights = {id(weight): torch.nn.Parameter(weight.data) for weight in model.parameters()}
    return copy.deepcopy(model, weights)


def test_greedy_tokens_are_those_of_transformers(trained):
    stock, encode = trained
    prompt = encode("The old bridge over the river was built")

    def tokens_of(model):
        return model.generate(
            prompt, max_new_tokens=64, min_new_tokens=64, do_sample=False
        ).tolist()

    expected = tokens_of(stock)
    assert len(expected[0]) == prompt.numel() + 64
    for ranks in (1, 2, 3):
        results = on_ranks(ranks, lambda group: tokens_of(parallelize(copy_of(stock), group)))
        assert results == [expected] * ranks


def test_perplexity(trained):
    stock, encode = trained
    tokens = encode((ROOT / "bench/torch/prose.txt").read_text())

    @torch.no_grad()
    def perplexity(model):
        return model(tokens, labels=tokens).loss.exp().item()

    exact = perplexity(stock)
    narrow = AutoModelForCausalLM.from_pretrained(stock.name_or_path, dtype=torch.bfloat16)
    assert perplexity(parallelize(copy_of(stock), quantize="bf16")) == pytest.approx(
        exact, rel=0.005
    )
    # Rounding GPT-2's head to bf16, as loading does, costs 0.6% even with fp32 arithmetic.
    best = exact if stock.name_or_path == SMOL else perplexity(copy_of(narrow).float())
    assert perplexity(parallelize(copy_of(narrow))) == pytest.approx(best, rel=0.005)
    assert perplexity(parallelize(narrow, quantize="int8")) == pytest.approx(exact, rel=0.02)


def memory_of_a_rank(rank, size):
    model, used = runpy.run_path(ROOT / "bench/torch/memory.py")["growth"](SMOL, None)
    config = model.config
    # Of 9 query heads a rank has 5 or 4, and for those it needs 2 of the 3 key heads.
    attention = (2 * (5 - rank) + 2 * 2) * config.head_dim
    rows = config.num_hidden_layers * (attention + 3 * config.intermediate_size / size)
    rows += config.vocab_size / size + config.vocab_size  # the head's shard, and the embedding
    return used / (rows * config.hidden_size * 2)


def test_a_rank_keeps_its_shard_and_what_is_replicated():
    for share in on_processes("aa", memory_of_a_rank):
        assert 0.95 < share < 1.1


def test_the_example_streams_text_and_its_rate():
    example = [
        sys.executable,
        ROOT / "examples/generate.py",
        SMOL,
        "What is the capital of France?",
    ]
    done = finish([*PLAIT, "run", "-n", "2", "--", *example, "--tokens=12", "--quantize=int8"])
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Paris") == 1
    assert re.search(r"ranks: 2.*decoding: [\d.]+ tokens/s", done.stdout, re.DOTALL)
