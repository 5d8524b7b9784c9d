"""PyTorch's CUDA tensors, streams and graphs, and real processes. These need real GPUs."""

import gpu_arrays
import plait
import pytest
import torch
from ranks import finish, launch_command, lines_of

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(gpu_arrays.IS_SIMULATED, reason="PyTorch needs a real GPU"),
]


def integers(*shape):
    return torch.randint(-3, 4, shape, device="cuda").bfloat16()


def test_a_call_goes_on_the_current_stream_and_does_not_wait():
    x, w = integers(8, 16), integers(24, 16)
    # CUDA loads a kernel at its first launch, and may wait for the GPU to do so.
    plait.linear(x.add_(1).sub_(1), w)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(2**30)
        x += 1
        result = plait.linear(x, w)
        assert not torch.cuda.current_stream().query()
        assert result.device == x.device
        assert torch.equal(result, x @ w.T)


def test_a_graph_repeats_a_plan_and_a_grouped_product():
    x, w, experts = integers(40, 16), integers(24, 16), integers(3, 24, 16)
    ends, out = torch.tensor([0, 0, 40], device="cuda"), integers(40, 24)

    def body(group):
        plan, graph = (
            group.plan("linear_all_reduce", x, w, activation="relu"),
            torch.cuda.CUDAGraph(),
        )
        with torch.cuda.graph(graph):
            result = plan.run(x)
            plait.grouped_linear(x, experts, ends=ends, out=out)
        for first in (3, 29):
            x.copy_(integers(40, 16))
            ends[:2] = first
            graph.replay()
            assert torch.equal(result, (x @ w.T).relu())
            assert torch.equal(out, torch.cat([x[:first] @ experts[0].T, x[first:] @ experts[2].T]))

    plait.spawn(1, body)


def test_threads_on_streams_of_their_own_share_a_gpu():
    def body(group):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(100_000, device="cuda")
            torch.cuda._sleep(2**26 * group.rank)
            for _ in range(5):
                x += group.rank
                group.all_reduce(x, out=x)
            return x.unique().tolist()

    assert plait.spawn(4, body) == [[6 * (1 + 4 + 16 + 64 + 256)]] * 4


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_processes_signal_through_memory_and_are_captured():
    script = """
        import torch
        group = plait.init(timeout=30)
        torch.cuda.set_device(group.rank)
        x = torch.full((1000,), group.rank + 1.0, device="cuda")
        plan, graph = group.plan("all_reduce", x, out=x), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            plan.run(x)
        for _ in range(3):
            graph.replay()
        say(group.all_reduce(x).unique().tolist())
    """
    assert lines_of(finish(launch_command(2, script))) == ["[24.0]"] * 2
