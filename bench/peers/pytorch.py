"""scaled_dot_product_attention, in f32 and in bf16."""

from collections.abc import Iterator

import torch
from problem import Floats, Problem, Runner, UnsupportedError
from torch.nn import functional
from torch_tools import NAMES, tensor


def version() -> str:
    return str(torch.__version__)


def _runner(problem: Problem, dtype: torch.dtype) -> Runner:
    group = problem.heads // problem.kv_heads
    k = tensor(problem.k.transpose(1, 0, 2), dtype)[None]
    # The fused kernel needs V as wide as K.
    v = functional.pad(tensor(problem.v.transpose(1, 0, 2), dtype), (0, problem.key_dim - problem.value_dim))[
        None
    ]
    layer_bytes = k.nbytes * (1 if problem.value_in_key else 2)
    layers = []
    for _ in range(problem.layers(layer_bytes)):
        own = k.clone()
        layers.append((own, own if problem.value_in_key else v.clone()))

    q = tensor(problem.q, dtype)
    decodes = problem.tokens == 1
    # In a decode, the query heads of one KV head become rows, so that its keys are read once.
    q = q.reshape(problem.rows, problem.kv_heads, group, -1).transpose(0, 1) if decodes else q.transpose(0, 1)
    q = q.reshape(1, problem.kv_heads if decodes else problem.heads, -1, problem.key_dim).contiguous()
    causal = not decodes and problem.past == 0 and problem.window is None
    mask = None
    if not causal and problem.rows > 1:
        mask = torch.from_numpy(problem.mask()).to(dtype).repeat_interleave(group if decodes else 1, 0)
    selected = None if problem.selected is None else torch.from_numpy(problem.selected)
    first = max(0, problem.keys - problem.window) if problem.window and problem.rows == 1 else 0
    results = [q]

    def keys_of(cache: torch.Tensor) -> torch.Tensor:
        return cache[:, :, first:] if selected is None else cache.index_select(2, selected)

    @torch.inference_mode()  # type: ignore[untyped-decorator, unused-ignore]
    def run() -> None:
        for keys, values in layers:
            results[0] = functional.scaled_dot_product_attention(
                q, keys_of(keys), keys_of(values), mask, is_causal=causal, enable_gqa=not decodes
            )

    def output() -> Floats:
        out = results[0][0, ..., : problem.value_dim].float()
        out = out.reshape(out.shape[0], problem.rows, -1).transpose(0, 1)
        array: Floats = out.reshape(problem.rows, problem.heads, -1).numpy()
        return array

    return Runner(NAMES[dtype], run, output, len(layers))


def runners(problem: Problem) -> Iterator[Runner]:
    if problem.softcap:
        raise UnsupportedError("no softcap")
    # It has no quantised cache. A sparse decode reads so little that it is a fair peer there all the same.
    if problem.quantised and not problem.sparse:
        raise UnsupportedError("no quantised KV")
    torch.set_num_threads(problem.threads)
    for dtype in (torch.float32, torch.bfloat16):
        yield _runner(problem, dtype)
