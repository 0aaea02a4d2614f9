"""Sets the lines that time_kernels.cpp prints, from standard input, beside PyTorch's FlashAttention-2."""

import json
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda"
PASSES = 11
BUSY_CYCLES = 2_000_000
LARGEST_FLASH_HEAD = 256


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


def flash_milliseconds(row: dict[str, Any]) -> float | None:
    """On tensors that are on the GPU already; in f16 beside q8_0, which it lacks."""
    heads, kv_heads, dim, _ = row["shape"]
    if dim > LARGEST_FLASH_HEAD:
        return None
    dtype = torch.bfloat16 if row["kv"] == "bf16" else torch.float16
    prefill = row["tokens"] > 1
    # In a decode, the query heads of one KV head become rows, so that its keys are read once.
    queries = (heads, row["tokens"]) if prefill else (kv_heads, heads // kv_heads)
    q, k, v = (
        torch.randn(row["sequences"], *size, dim, dtype=dtype, device=DEVICE)
        for size in (queries, (kv_heads, row["keys"]), (kv_heads, row["keys"]))
    )
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return milliseconds(
            lambda: functional.scaled_dot_product_attention(q, k, v, is_causal=prefill, enable_gqa=prefill)
        )


def main() -> None:
    # All lines first, so that the two programs never use the GPU at once.
    rows = [json.loads(line) for line in sys.stdin]
    bandwidth = copy_bandwidth()
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, copies at {bandwidth / 1e6:.0f} GB/s\n"
    )
    titles = "Workload | Shape | KV | Kernel ms | Transfer and host ms"
    print(f"| {titles} | TFLOP/s | Of copy | PyTorch ms | Speed-up |")
    print("|---" * 9 + "|")
    for row in rows:
        heads, _, key_dim, value_dim = row["shape"]
        pairs = row["sequences"] * row["tokens"] * (row["keys"] - (row["tokens"] - 1) / 2)
        ours, theirs = row["kernelMs"], flash_milliseconds(row)
        cells = [
            f"{row['sequences']} x {row['name']}",
            "/".join(map(str, row["shape"])),
            row["kv"],
            f"{ours:.3f}",
            f"{row['transferMs']:.3f}",
            f"{2 * (key_dim + value_dim) * heads * pairs / ours / 1e9:.1f}",
            f"{row['bytes'] / ours / bandwidth:.0%}",
            *(["", ""] if theirs is None else [f"{theirs:.3f}", f"{theirs / ours:.2f}"]),
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
