"""AMD PACE's SlabPool, the cache and attention that its guide recommends for serving. It has only bf16."""

from collections.abc import Iterator
from typing import Any

import torch
from paging import Paging
from problem import Problem, Runner, UnsupportedError
from torch_tools import floats, load_kernels, require_bf16, tensor

# It tunes itself to one of these, from the size of L2.
BLOCK_SIZES = (32, 64, 128, 256)
MOST_HEADS_PER_KV_HEAD = 16


def version() -> str:
    require_bf16()
    return load_kernels("amd-pace", "pace/lib/libpace_cpp.so")


def _pool(problem: Problem, block_size: int, k: torch.Tensor, v: torch.Tensor) -> Any:
    blocks = Paging(problem, block_size).blocks
    pool = torch.classes.pace.SlabPool(blocks, problem.kv_heads, problem.key_dim, block_size)
    for sequence in range(problem.sequences):
        pool.create_sequence(sequence, problem.past + problem.tokens)
        start = 0
        if sequence > 0:
            shared = pool.get_block_indices(0)[: problem.prefix // block_size]
            pool.retain_blocks(shared)
            pool.assign_prefix_blocks(sequence, shared, problem.prefix)
            start = problem.prefix + sequence * problem.own_keys
        end = problem.prefix + (sequence + 1) * problem.own_keys
        pool.cache_update([sequence], k[None, start:end], v[None, start:end], [])
    return pool


def _runner(problem: Problem, block_size: int, k: torch.Tensor, v: torch.Tensor) -> Runner:
    pools = [_pool(problem, block_size, k, v) for _ in range(problem.layers(k.nbytes + v.nbytes))]
    q = tensor(problem.q, torch.bfloat16).unflatten(0, (problem.sequences, problem.tokens))
    # After the query: its lengths and offsets if ragged, the scale, the window, sinks, and a chunk size.
    arguments: tuple[object, ...] = (
        list(range(problem.sequences)),
        q,
        [],
        [],
        problem.scale,
        problem.window or 0,
        torch.empty(0),
        0,
    )
    calls = [pool.attention for pool in pools]
    results = [q]

    def run() -> None:
        for attention in calls:
            results[0] = attention(*arguments)

    return Runner(f"bf16, blocks of {block_size}", run, lambda: floats(results[0], problem), len(pools))


def runners(problem: Problem) -> Iterator[Runner]:
    if problem.quantised:
        raise UnsupportedError("no quantised KV")
    if problem.softcap:
        raise UnsupportedError("no softcap")
    if problem.value_in_key:
        raise UnsupportedError("no latent cache")
    if problem.heads > MOST_HEADS_PER_KV_HEAD * problem.kv_heads:
        raise UnsupportedError(f"at most {MOST_HEADS_PER_KV_HEAD} query heads for a KV head")
    torch.set_num_threads(problem.threads)
    k = tensor(problem.k, torch.bfloat16)
    # V must be as wide as K.
    v = torch.nn.functional.pad(tensor(problem.v, torch.bfloat16), (0, problem.key_dim - problem.value_dim))
    for block_size in BLOCK_SIZES:
        yield _runner(problem, block_size, k, v)
