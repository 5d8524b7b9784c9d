"""Times Plait beside PyTorch on one GPU, and checks every result that it times.

Each contender is captured in a CUDA graph, so that the time is the GPU's and not Python's, and the
contenders take turns. It exits with 1 if a result is wrong; a missed target is only reported.
"""

import statistics
from collections.abc import Callable, Iterator

import plait
import torch
import torch.nn.functional as F

Call = Callable[[], torch.Tensor]
# A name, Plait's call, and each peer's name, call and the ratio to reach.
Case = tuple[str, Call, list[tuple[str, Call, float]]]
BF16 = torch.bfloat16
CALLS, TURNS = 10, 15


def random(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    if dtype == torch.int8:
        return torch.randint(-128, 128, shape, dtype=dtype, device="cuda")
    return torch.randn(shape, device="cuda").to(dtype)


def matmul(m: int, n: int, k: int, dtype: torch.dtype) -> Case:
    a, b = random(m, k, dtype=dtype), random(n, k, dtype=dtype).T
    ours, theirs = (torch.empty(m, n, dtype=dtype, device="cuda") for _ in range(2))
    peer = "torch.matmul", lambda: torch.matmul(a, b, out=theirs), 1.0
    return f"matmul {m}x{n}x{k} {dtype}", lambda: plait.matmul(a, b, out=ours), [peer]


def scaled_int8(m: int, n: int, k: int) -> Case:
    x, q = random(m, k, dtype=torch.int8), random(n, k, dtype=torch.int8)
    of_rows, of_columns = (torch.rand(size, device="cuda") / 100 for size in (m, n))
    w, out = plait.pack(q, scale=of_columns), torch.empty(m, n, dtype=BF16, device="cuda")

    def separate() -> torch.Tensor:
        return (torch._int_mm(x, q.T) * of_columns).mul_(of_rows[:, None]).to(BF16)

    def ours() -> torch.Tensor:
        return plait.linear(x, w, x_scale=of_rows, out_dtype=BF16, out=out)

    return f"int8 with scales {m}x{n}x{k}", ours, [("separate calls", separate, 1.2)]


def swiglu(m: int, n: int, k: int) -> Case:
    x, plain = random(m, k), random(n, k) / k**0.5
    w, out = plait.pack(plain, gated=True), torch.empty(m, n // 2, dtype=BF16, device="cuda")

    def separate() -> torch.Tensor:
        gate, up = F.linear(x, plain).chunk(2, 1)
        return F.silu(gate).mul_(up)

    def ours() -> torch.Tensor:
        return plait.linear(x, w, activation="swiglu", out=out)

    return f"swiglu {m}x{n}x{k}", ours, [("separate calls", separate, 1.2)]


def grouped(rows: int, n: int, k: int) -> Case:
    chosen = torch.multinomial(torch.rand(64) ** 2, rows, replacement=True)
    counts = chosen.bincount(minlength=64).tolist()
    ends = torch.tensor(counts, device="cuda").cumsum(0).int()
    x, experts = random(rows, k), random(64, n, k)
    ours, looped = (torch.empty(rows, n, dtype=BF16, device="cuda") for _ in range(2))

    def loop() -> torch.Tensor:
        for part, w, out in zip(x.split(counts), experts, looped.split(counts), strict=True):
            torch.matmul(part, w.T, out=out)
        return looped

    peers = [
        ("torch._grouped_mm", lambda: torch._grouped_mm(x, experts.mT, ends), 1.0),
        ("a loop", loop, 2.0),
    ]
    name = f"grouped {rows} rows, 64 of {n}x{k}"
    return name, lambda: plait.grouped_linear(x, experts, ends=ends, out=ours), peers


def addr(dtype: torch.dtype) -> Case:
    x, u, v = (random(*shape, dtype=dtype) for shape in [(16384, 16384), (16384,), (16384,)])
    ours, copied = torch.empty_like(x), torch.empty_like(x)
    # The copy's source is the right result, so that it is the check too.
    wanted = torch.addr(x, u, v)
    peer = "a copy", lambda: copied.copy_(wanted), 0.9
    return f"addr 16384x16384 {dtype}", lambda: plait.addr(x, u, v, out=ours), [peer]


def cases() -> Iterator[Case]:
    for m in (16, 512, 8192):
        yield matmul(m, 8192, 8192, BF16)
    yield matmul(3000, 11008, 4096, torch.float16)
    yield matmul(4096, 4096, 4096, torch.float32)
    for m in (32, 4096):
        yield scaled_int8(m, 4096, 4096)
        yield swiglu(m, 28672, 4096)
    for rows in (256, 16384):
        yield grouped(rows, 1024, 2048)
    yield from map(addr, (torch.float32, BF16, torch.int8))


def captured(call: Call) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            call()
    return graph


def microseconds(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1000 / CALLS


def main() -> None:
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| case | Plait, us (range) | peer | its time | ratio | target |\n" + "|---" * 6 + "|")
    for name, ours, peers in cases():
        result = ours().float()
        for _, peer, _ in peers:
            # A peer may round to 16 bits at each of its steps.
            wanted = peer().float()
            bound = wanted.square().mean().sqrt().item() / 32
            torch.testing.assert_close(result, wanted, rtol=1 / 32, atol=bound)
        graphs = [captured(call) for call in (ours, *(peer for _, peer, _ in peers))]
        turns = [[microseconds(graph) for graph in graphs] for _ in range(TURNS + 1)][1:]
        own, *others = zip(*turns, strict=True)
        time = statistics.median(own)
        for (peer_name, _, target), times in zip(peers, others, strict=True):
            theirs = statistics.median(times)
            print(
                f"| {name} | {time:.1f} ({min(own):.1f} to {max(own):.1f}) | {peer_name} "
                f"| {theirs:.1f} | {theirs / time:.2f} "
                f"| {target}{'' if theirs / time >= target else ', missed'} |"
            )


if __name__ == "__main__":
    main()
