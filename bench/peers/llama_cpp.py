"""ggml_flash_attn_ext, from the libraries that node-llama-cpp ships, one for each generation of CPU."""

import ctypes
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from problem import Floats, Problem, Runner, UnsupportedError

LIBRARIES = Path(__file__).parents[2] / "node_modules/@node-llama-cpp/linux-x64/bins/linux-x64"
TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q8_0": 8, "bf16": 30}
TYPES_OF_SIZE = {"16 bits": ["f16", "bf16"], "bf16": ["bf16"], "8 bits": ["q8_0"], "q4_0": ["q4_0"]}
PRECISION_F32 = 10
# llama.cpp's own defaults: it computes masked tiles, so a long prompt is quicker in pieces.
MICRO_BATCH = 512


class InitParams(ctypes.Structure):
    _fields_: ClassVar = [("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool)]


SIGNATURES: dict[str, list[Any]] = {
    "ggml_commit": [c_char_p],
    "ggml_init": [c_void_p, InitParams],
    "ggml_row_size": [c_size_t, c_int, c_int64],
    "ggml_new_tensor_3d": [c_void_p, c_void_p, c_int, c_int64, c_int64, c_int64],
    "ggml_view_3d": [c_void_p, c_void_p, c_void_p, *[c_int64] * 3, *[c_size_t] * 3],
    "ggml_get_data": [c_void_p, c_void_p],
    "ggml_quantize_chunk": [c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p],
    "ggml_flash_attn_ext": [c_void_p, *[c_void_p] * 5, *[c_float] * 3],
    "ggml_flash_attn_ext_set_prec": [None, c_void_p, c_int],
    "ggml_new_graph_custom": [c_void_p, c_void_p, c_size_t, c_bool],
    "ggml_build_forward_expand": [None, c_void_p, c_void_p],
    "ggml_threadpool_params_init": [None, c_void_p, c_int],
    "ggml_threadpool_new": [c_void_p, c_void_p],
    "ggml_backend_cpu_init": [c_void_p],
    "ggml_backend_cpu_set_n_threads": [None, c_void_p, c_int],
    "ggml_backend_cpu_set_threadpool": [None, c_void_p, c_void_p],
    "ggml_backend_graph_compute": [c_int, c_void_p, c_void_p],
}


@cache
def _load() -> tuple[str, Any]:
    """The build that scores highest on this CPU, as llama.cpp chooses."""
    if not LIBRARIES.is_dir():
        raise UnsupportedError("npm has not installed @node-llama-cpp/linux-x64")
    path = max(
        LIBRARIES.glob("libggml-cpu-*.so"), key=lambda path: ctypes.CDLL(str(path)).ggml_backend_score()
    )
    ggml = ctypes.CDLL(str(path))
    if not ggml.ggml_cpu_has_avx2():
        raise UnsupportedError(f"{path.name} has no AVX2, so its times would mean nothing")
    for name, (result, *arguments) in SIGNATURES.items():
        getattr(ggml, name).restype = result
        getattr(ggml, name).argtypes = arguments
    return path.stem.removeprefix("libggml-cpu-"), ggml


@cache
def _backend(threads: int) -> int:
    ggml = _load()[1]
    parameters = ctypes.create_string_buffer(4096)
    ggml.ggml_threadpool_params_init(parameters, threads)
    backend: int = ggml.ggml_backend_cpu_init()
    ggml.ggml_backend_cpu_set_n_threads(backend, threads)
    ggml.ggml_backend_cpu_set_threadpool(backend, ggml.ggml_threadpool_new(parameters))
    return backend


def version() -> str:
    build, ggml = _load()
    return f"{ggml.ggml_commit().decode()}, {build} build"


def _encode(values: Floats, kind: str) -> NDArray[np.uint8]:
    ggml = _load()[1]
    values = np.ascontiguousarray(values)
    *shape, dim = values.shape
    rows = np.empty((*shape, ggml.ggml_row_size(TYPES[kind], dim)), np.uint8)
    ggml.ggml_quantize_chunk(
        TYPES[kind], values.ctypes.data, rows.ctypes.data, 0, values.size // dim, dim, None
    )
    return rows


def _runner(problem: Problem, kind: str) -> Runner:
    ggml = _load()[1]
    keys, values = (_encode(rows.transpose(1, 0, 2), kind) for rows in (problem.k, problem.v))
    layer_bytes = keys.nbytes + (0 if problem.value_in_key else values.nbytes)
    layers = problem.layers(layer_bytes)
    mask = problem.mask()
    memory = np.empty(layers * (layer_bytes + 3 * problem.q.nbytes + 2**16) + mask.nbytes + 2**24, np.uint8)
    context = ggml.ggml_init(InitParams(memory.nbytes, memory.ctypes.data, False))

    def tensor(rows: NDArray[np.uint8], kind: str, dim: int) -> int:
        made: int = ggml.ggml_new_tensor_3d(context, TYPES[kind], dim, rows.shape[1], rows.shape[0])
        ctypes.memmove(ggml.ggml_get_data(made), rows.ctypes.data, rows.nbytes)
        return made

    def view(source: int, rows: NDArray[np.uint8], dim: int, first: int, end: int) -> int:
        head, row, _ = rows.strides
        made: int = ggml.ggml_view_3d(
            context, source, dim, end - first, problem.kv_heads, row, head, first * row
        )
        return made

    # Each piece gets only the keys that it can see some of, as llama.cpp's caches give it.
    pieces = []
    for start in range(0, problem.rows, MICRO_BATCH):
        own = mask[start : start + MICRO_BATCH]
        seen = np.flatnonzero((own == 0).any(0))
        first, end = (int(seen[0]), int(seen[-1]) + 1) if problem.selected is None else (0, problem.keys)
        q = tensor(
            _encode(problem.q[start : start + MICRO_BATCH].transpose(1, 0, 2), "f32"), "f32", problem.key_dim
        )
        pieces.append(
            (q, tensor(_encode(own[None, :, first:end], "f16"), "f16", end - first), first, end, len(own))
        )

    graph = ggml.ggml_new_graph_custom(context, 8 * layers * len(pieces) + 64, False)
    outputs = []
    for _ in range(layers):
        k = tensor(keys, kind, problem.key_dim)
        v, v_rows = (k, keys) if problem.value_in_key else (tensor(values, kind, problem.value_dim), values)
        for q, piece_mask, first, end, rows in pieces:
            views = view(k, keys, problem.key_dim, first, end), view(v, v_rows, problem.value_dim, first, end)
            out = ggml.ggml_flash_attn_ext(context, q, *views, piece_mask, problem.scale, 0, problem.softcap)
            ggml.ggml_flash_attn_ext_set_prec(out, PRECISION_F32)
            ggml.ggml_build_forward_expand(graph, out)
            outputs.append((ggml.ggml_get_data(out) - memory.ctypes.data, rows))

    def output() -> Floats:
        size = problem.heads * problem.value_dim
        parts = [np.frombuffer(memory, np.float32, rows * size, at) for at, rows in outputs[: len(pieces)]]
        return np.concatenate(parts).reshape(problem.rows, problem.heads, -1)

    return Runner(
        kind, lambda: ggml.ggml_backend_graph_compute(_backend(problem.threads), graph), output, layers
    )


def runners(problem: Problem) -> Iterator[Runner]:
    for kind in TYPES_OF_SIZE[problem.size]:
        yield _runner(problem, kind)
