"""parallelize on small random models of every family, and on models that it does not know."""

import copy
import gc
import io
import weakref

import plait
import pytest
import torch
from plait.torch import Linear, parallelize
from ranks import errors_of, on_ranks
from torch import nn
from torch.testing import assert_close
from torch_ranks import on_processes, one_torch_thread  # noqa: F401
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

SIZES = {"vocab_size": 101, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 6}
SIZES |= {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}
ROTARY = {"intermediate_size": 72, "num_key_value_heads": 2, "head_dim": 12}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 20}
FAMILIES = {
    "llama": ROTARY | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "mistral": ROTARY | {"sliding_window": 5, "num_key_value_heads": 1, "hidden_act": "relu"},
    "qwen2": ROTARY | {"num_key_value_heads": 3, "hidden_act": "gelu"},
    "qwen3": ROTARY | {"num_attention_heads": 2},
    "mixtral": ROTARY | {"num_local_experts": 4},
    "qwen3_moe": ROTARY | EXPERTS | {"mlp_only_layers": [0]},
    "gpt2": {"n_inner": 72},
}
TOKENS = torch.tensor([[0, 0, 0, 5, 17, 99, 3], [8, 41, 7, 7, 60, 2, 100]])
PADDED = {"input_ids": TOKENS, "attention_mask": (TOKENS != 0).long()}


def make_model(family, seed=0, **options):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(family, **(SIZES | FAMILIES.get(family, {}) | options))
    model = AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():  # biases and norms too, which start out alike
        weight.data = torch.randn_like(weight) / (weight.shape[-1] ** 0.5 if weight.ndim > 1 else 2)
    return model


def converted(model, group, quantize=None):
    return parallelize(copy.deepcopy(model), group, quantize)


def steps_of(model, **options):
    options |= {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    result = model.generate(**options)
    return result.sequences, result.logits


# Four ranks cut through the queries of a key, and are more than some models have heads.
@pytest.mark.parametrize("where", [1, 2, 3, 4])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_matches_transformers(family, where):
    def results_of(model):
        with_gradients = model(TOKENS[1:]).logits
        return with_gradients, steps_of(model, input_ids=TOKENS[1:]), steps_of(model, **PADDED)

    stock = make_model(family)
    expected = results_of(stock)
    results = on_ranks(where, lambda group: results_of(converted(stock, group)))
    assert_close(results[0], expected, rtol=1e-4, atol=1e-4)
    for other in results[1:]:
        assert_close(other, results[0], rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3},
        {"cache_implementation": "static"},
        {"cache_implementation": "static", "prefill_chunk_size": 4},
        {"use_cache": False},
    ],
    ids=str,
)
def test_ways_to_generate(options):
    stock = make_model("llama")
    results = on_ranks("aaba", lambda group: steps_of(converted(stock, group), **PADDED, **options))
    assert_close(results[0], steps_of(stock, **PADDED, **options), rtol=1e-4, atol=1e-4)


def test_hidden_states_and_each_ranks_attentions_are_reported():
    stock = make_model("mixtral", attn_implementation="eager")
    options = {f"output_{name}": True for name in ("attentions", "hidden_states", "router_logits")}
    results = on_ranks(4, lambda group: converted(stock, group)(TOKENS, **options))
    expected = stock(TOKENS, **options)
    for name in ("hidden_states", "router_logits"):
        assert_close(results[0][name], expected[name], rtol=1e-4, atol=1e-4)
    assert_close(torch.cat([each.attentions[1] for each in results], 1), expected.attentions[1])


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_eager_attention_and_masks_of_floats(family):
    causal = torch.full((1, 1, 7, 7), -torch.inf).triu(1)
    for name in ("eager", "sdpa"):
        stock = make_model(family, attn_implementation=name)
        model, narrow = converted(stock, None), converted(stock, None).bfloat16()
        assert_close(steps_of(model, **PADDED), steps_of(stock, **PADDED), rtol=1e-4, atol=1e-4)
        with torch.no_grad():
            logits = narrow(TOKENS, attention_mask=causal.bfloat16()).logits
            assert torch.equal(logits, narrow(TOKENS).logits)


def test_cross_attention():
    stock, encoded = make_model("gpt2", add_cross_attention=True), torch.randn(2, 3, 48)
    results = on_ranks(4, lambda g: converted(stock, g)(TOKENS, encoder_hidden_states=encoded))
    assert_close(results[0].logits, stock(TOKENS, encoder_hidden_states=encoded).logits)


def sampled(rank, size):
    model = parallelize(make_model("qwen3"))
    torch.manual_seed(rank)
    tokens = model.generate(TOKENS[1:], do_sample=True, max_new_tokens=20).tolist()
    return tokens, torch.rand(1).item()


def test_ranks_sample_the_same_tokens_whatever_their_seeds():
    (first, first_number), (second, second_number) = on_processes("aa", sampled)
    torch.manual_seed(0)
    stock = make_model("qwen3")
    torch.manual_seed(0)
    assert first == second == stock.generate(TOKENS[1:], do_sample=True, max_new_tokens=20).tolist()
    assert first_number != second_number


def test_a_whole_model_compiles_with_no_graph_break():
    model = parallelize(make_model("qwen3_moe"))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        assert_close(compiled(TOKENS).logits, model(TOKENS).logits, rtol=1e-4, atol=1e-4)


def test_it_frees_what_it_replaces_and_says_what_it_left(caplog):
    model = make_model("mixtral", tie_word_embeddings=True)
    embedding = model.get_input_embeddings().weight
    weights = {name: weakref.ref(w) for name, w in model.named_parameters() if w.ndim > 1}
    gc.disable()
    try:
        assert parallelize(model, quantize="int4") is model
        kept = {
            name.removesuffix(".weight") for name, weight in weights.items() if weight() is not None
        }
    finally:
        gc.enable()
    assert kept == set(model.left_alone)
    assert kept == {"model.embed_tokens", "model.layers.0.mlp.gate", "model.layers.1.mlp.gate"}
    assert model.get_input_embeddings().weight is embedding
    assert "model.layers.*.mlp.gate (MixtralTopKRouter" in caplog.text
    assert model.model.layers[0].self_attn.o_proj.packed.kind == "int4"


def test_saving_and_moving_are_refused_before_anything_happens(tmp_path):
    model = parallelize(make_model("llama"))
    expected = model(TOKENS).logits
    other = make_model("llama", seed=1).state_dict()
    for action, text in [
        (lambda: model.save_pretrained(tmp_path), "cannot be saved"),
        (lambda: torch.save(model, io.BytesIO()), "cannot be saved"),
        (model.state_dict, "cannot be saved"),
        (lambda: model.load_state_dict(other, strict=False), "saved or loaded"),
        (lambda: model.to("meta"), "cannot move to meta"),
        (lambda: model.resize_token_embeddings(50), "cannot be resized"),
        (lambda: parallelize(model), "converted already"),
        (lambda: expected.sum().backward(), "for inference"),
    ]:
        with pytest.raises(plait.Error, match=text):
            action()
    model.tie_weights()
    assert not list(tmp_path.iterdir())
    assert torch.equal(copy.deepcopy(model)(TOKENS).logits, expected)
    assert steps_of(model.bfloat16(), **PADDED)[0].shape == (2, 12)


def test_one_rank_packs_any_module():
    torch.manual_seed(0)
    shared, hooked = nn.Linear(16, 16), nn.Linear(16, 16)
    hooked.register_forward_hook(lambda module, inputs, y: -y)
    encoder = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
    stock, x = nn.Sequential(shared, encoder, hooked, shared).eval(), torch.randn(2, 5, 16)
    model = converted(stock, None)
    assert model[0] is model[3]
    assert type(model[0]) is type(model[1].linear1) is Linear
    assert set(model.left_alone) == {"1.self_attn", "1.self_attn.out_proj", "2"}
    with torch.no_grad():
        assert_close(model(x), stock(x))
        assert_close(parallelize(shared)(x), shared(x))


# T5 reads its layers' weights, and OPT is a decoder that the table lacks.
@pytest.mark.parametrize("family", ["t5", "opt"])
def test_one_rank_packs_an_unknown_architecture_and_two_refuse_it(family):
    stock = AutoModel.from_config(AutoConfig.for_model(family, d_ff=8, ffn_dim=8, **SIZES)).eval()
    inputs = {"decoder_input_ids": TOKENS} if family == "t5" else {}
    model = converted(stock, None)
    assert not any(type(module) is nn.Linear for module in model.modules())
    assert_close(model(TOKENS, **inputs)[0], stock(TOKENS, **inputs)[0], rtol=1e-4, atol=1e-4)
    for message in errors_of(2, lambda group: converted(stock, group)):
        assert f"does not know how to shard a {type(stock).__name__}" in message


def test_what_would_silently_go_wrong_is_refused():
    models = [make_model("llama", seed) for seed in range(2)]
    hooked, embedded = make_model("llama"), torch.randn(2, 1, 3, 48)
    hooked.model.layers[1].mlp.up_proj.register_forward_hook(print)
    for body, text in [
        (lambda group: converted(models[group.rank], group), "the same model"),
        (lambda group: converted(models[0], group)(TOKENS[[group.rank]]), "the same tokens"),
        (lambda group: converted(models[0], group)(TOKENS, 7 * group.rank < TOKENS), "same tokens"),
        (lambda group: converted(models[0], group)(inputs_embeds=embedded[group.rank]), "same tok"),
        (lambda group: converted(hooked, group), "layers.1.mlp: up_proj: it has hooks"),
        (lambda group: parallelize(models[0], group, "int3"), "not 'int3'"),
    ]:
        assert all(text in message for message in errors_of(2, body))
