"""What is built on torch.distributed runs on Plait unchanged."""

import copy
import sys

import pytest
import torch
import torch.distributed as dist
from ranks import finish, lines_of
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import on_processes


def make_model(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(12, 48), nn.Tanh(), nn.Linear(48, 6))


def train(model, rank, make_input=lambda: torch.randn(8, 12)):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(100 + rank)
    for _ in range(8):
        optimizer.zero_grad()
        (model(make_input()) - torch.randn(6)).square().mean().backward()
        optimizer.step()
    return model


def data_parallel(rank, size):
    states = []
    for group in (None, dist.new_group(backend="gloo")):
        body = make_model(rank)
        model = nn.Sequential(nn.Embedding(9, 12, sparse=True), nn.BatchNorm1d(12), body)
        start = copy.deepcopy(body.state_dict())
        model = DistributedDataParallel(
            model, process_group=group, bucket_cap_mb=0.001, find_unused_parameters=True
        )
        train(model, rank, lambda: torch.randint(9, (8,)))
        assert not torch.equal(body[0].weight, start["0.weight"])
        states.append(model.state_dict())
    torch.testing.assert_close(*states)


@pytest.mark.parametrize("hosts", ["aa", "aba"])
def test_ddp_reaches_the_weights_that_it_does_on_gloo(hosts):
    on_processes(hosts, data_parallel)


def compiled(rank, size):
    def doubled_sum(x):
        dist.all_reduce(y := 2 * x)
        return y

    assert torch.compile(doubled_sum, fullgraph=True, backend="eager")(torch.ones(1)) == 2 * size
    plain, model = (DistributedDataParallel(make_model(0)) for _ in range(2))
    train(plain, rank)
    train(torch.compile(model, backend="eager"), rank)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_compiled_code_may_use_the_backend():
    on_processes("aa", compiled)


def tensor_and_data_parallel(rank, size):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    assert dist.get_backend(mesh["tp"].get_group()) == "plait"
    model = parallelize_module(
        make_model(0), mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
    )
    train(fully_shard(model, mesh=mesh["dp"]), rank // 2)
    whole = DistributedDataParallel(make_model(0), process_group=dist.new_group(backend="gloo"))
    train(whole, rank // 2)
    weights = {name: weight.full_tensor() for name, weight in model.state_dict().items()}
    torch.testing.assert_close(weights, dict(whole.module.state_dict()))

    x = torch.arange(35.0).view(5, 7)
    moved = distribute_tensor(x, mesh, [Shard(0), Shard(1)]).redistribute(
        mesh, [Shard(1), Replicate()]
    )
    assert torch.equal(moved.full_tensor(), x)


def test_device_meshes_with_tensor_parallelism_and_fsdp():
    on_processes("aaaa", tensor_and_data_parallel)


def transformers_own_plan(rank, size, folder):
    from transformers import LlamaForCausalLM
    from transformers.distributed import DistributedConfig

    tokens = torch.arange(10)[None]
    sharded = LlamaForCausalLM.from_pretrained(
        folder, distributed_config=DistributedConfig(tp_plan="auto", tp_size=size)
    )
    weight = sharded.model.layers[0].mlp.up_proj.weight
    assert weight.to_local().shape[0] * size == weight.shape[0]
    expected = LlamaForCausalLM.from_pretrained(folder)(tokens).logits
    torch.testing.assert_close(sharded(tokens).logits, expected)


def test_transformers_tp_plan(tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
    LlamaForCausalLM(config).save_pretrained(tmp_path)
    on_processes("aa", transformers_own_plan, str(tmp_path))


# It never imports Plait, forms its group twice, and ends with a receive still posted.
UNDER_TORCHRUN = """
import os, re, sys, torch, torch.distributed as dist
assert "plait" not in sys.modules
for host in ("one", os.environ["RANK"]):
    if dist.is_initialized():
        dist.destroy_process_group()
    os.environ["PLAIT_HOST"] = host
    dist.init_process_group("plait")
    x = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(x)
dist.irecv(torch.ones(1), 1 - dist.get_rank())
pools = set(re.findall(r"\\S*/lib[gi]?omp\\S*", open("/proc/self/maps").read()))
os.write(1, f"{int(x)} with {len(pools)} OpenMP\\n".encode())
"""


def test_torchrun_finds_the_backend_with_no_import():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    options = ["--nproc-per-node=2", "--local-addr=127.0.0.1"]
    done = finish(
        [*torchrun, *options, sys.executable, "-c", UNDER_TORCHRUN], GLOO_SOCKET_IFNAME="lo"
    )
    assert lines_of(done) == ["3 with 1 OpenMP"] * 2


def test_one_openmp_runtime_when_plait_is_imported_first():
    script = """
import re, plait, torch
plait.linear(torch.ones(256, 256) @ torch.ones(256, 256), torch.ones(256, 256))
print(len(set(re.findall(r"\\S*/lib[gi]?omp\\S*", open("/proc/self/maps").read()))))
"""
    assert lines_of(finish([sys.executable, "-c", script])) == ["1"]
