"""Sets the lines that time_kernels.cpp prints, from standard input, beside cuDNN and FlashAttention-2."""

import json
import statistics
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda"
PASSES = 11
BUSY_CYCLES = 2_000_000
PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention-2": SDPBackend.FLASH_ATTENTION}


def milliseconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    for _ in range(PASSES):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # The GPU is kept busy meanwhile, so that Python's own time is not counted.
        torch.cuda._sleep(BUSY_CYCLES)
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def copy_bandwidth() -> float:
    """Bytes read plus bytes written, in a millisecond."""
    source = torch.randn(2**28, device=DEVICE)
    target = torch.empty_like(source)
    return 2 * int(source.nbytes) / milliseconds(lambda: target.copy_(source))


def peer_milliseconds(row: dict[str, Any], peer: SDPBackend) -> float | None:
    """On dense tensors that are on the GPU already; in f16 beside q8_0. None if the peer lacks the shape."""
    heads, kv_heads, key_dim, value_dim = row["shape"]
    dtype = torch.bfloat16 if row["kv"] == "bf16" else torch.float16
    prefill = row["tokens"] > 1

    def tensor(*size: int) -> torch.Tensor:
        return torch.randn(row["sequences"], *size, dtype=dtype, device=DEVICE)

    k, v = tensor(kv_heads, row["keys"], key_dim), tensor(kv_heads, row["keys"], value_dim)

    def time(q: torch.Tensor) -> float:
        grouped = q.shape[1] != kv_heads
        return milliseconds(
            lambda: functional.scaled_dot_product_attention(q, k, v, is_causal=prefill, enable_gqa=grouped)
        )

    queries = [tensor(heads, row["tokens"], key_dim)]
    if not prefill:
        # With the query heads of one KV head as rows, its keys are read once.
        queries.append(tensor(kv_heads, heads // kv_heads, key_dim))
    with sdpa_kernel(peer), warnings.catch_warnings(action="ignore"):
        try:
            return min(map(time, queries))
        except RuntimeError as error:
            if "No available kernel" not in str(error):
                raise
            return None


def main() -> None:
    # All lines first, so that the two programs never use the GPU at once.
    rows = [json.loads(line) for line in sys.stdin]
    bandwidth = copy_bandwidth()
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, copies at {bandwidth / 1e6:.0f} GB/s\n"
    )
    titles = "Workload | Shape | KV | Kernel ms | Transfer and host ms"
    print(f"| {titles} | TFLOP/s | Of copy | {' | '.join(PEERS)} | Speed-up |")
    print("|---" * 10 + "|")
    for row in rows:
        heads, _, key_dim, value_dim = row["shape"]
        pairs = row["sequences"] * row["tokens"] * (row["keys"] - (row["tokens"] - 1) / 2)
        ours = row["kernelMs"]
        theirs = [peer_milliseconds(row, peer) for peer in PEERS.values()]
        best = min(filter(None, theirs), default=None)
        cells = [
            f"{row['sequences']} x {row['name']}",
            "/".join(map(str, row["shape"])),
            row["kv"],
            f"{ours:.3f}",
            f"{row['transferMs']:.3f}",
            f"{2 * (key_dim + value_dim) * heads * pairs / ours / 1e9:.1f}",
            f"{row['bytes'] / ours / bandwidth:.0%}",
            *(f"{time:.3f}" if time else "" for time in theirs),
            f"{best / ours:.2f}" if best else "",
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
