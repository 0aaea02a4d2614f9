"""OpenVINO's PagedAttention, which its continuous batching runs. Its time includes the KV write."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from paging import Paging
from problem import Floats, Problem, Runner, UnsupportedError

# Importing openvino reports the import to Intel, unless this module cannot be found.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

BLOCK_SIZE = 32  # the only one that the CPU plugin has
# A model's layers share the cost of starting a request, which would be most of a short decode.
LEAST_DECODE_LAYERS = 16
TABLES = ["past_lens", "subsequence_begins", "block_indices", "block_indices_begins"]
TYPES = {"f32": ov.Type.f32, "f16": ov.Type.f16, "bf16": ov.Type.bf16}

core = ov.Core()


def version() -> str:
    return str(ov.__version__.split("-")[0])


def _settings(problem: Problem) -> Iterator[tuple[str, str, dict[str, str]]]:
    """A name, the precision of the products, and the cache's properties."""
    native = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    for precision in (name for name in TYPES if f"FP{name[1:]}" in native or name.upper() in native):
        if not problem.quantised:
            cache = "bf16" if precision == "bf16" else "f16"
            if problem.size in ("16 bits", cache):
                yield f"{cache} in {precision}", precision, {"KV_CACHE_PRECISION": cache}
            continue
        cache = "u8" if problem.size == "8 bits" else "u4"
        for mode in ("CHANNEL", "TOKEN"):
            properties = {"KV_CACHE_PRECISION": cache, "KEY_CACHE_QUANT_MODE": f"BY_{mode}"}
            yield f"{cache} by {mode.lower()} in {precision}", precision, properties
        if cache == "u8":
            properties = {"KV_CACHE_PRECISION": cache, "ENABLE_SAGE_ATTN": "YES"}
            yield f"u8 with int8 Q·K in {precision}", precision, properties


def _constants(problem: Problem) -> list[Any]:
    """The operation's inputs after the tables. An empty one turns its feature off."""
    no_floats, no_integers = np.zeros(0, np.float32), np.zeros(0, np.int32)
    values: dict[str, ArrayLike] = {
        "scale": np.float32(problem.scale),
        "sliding_window": np.int32(problem.window or 0),
        "alibi_slopes": no_floats,
        "max_context_len": np.int32(Paging(problem, BLOCK_SIZE).past + problem.tokens),
        "score_aggregation_window": no_integers,
        "rotated_block_indices": no_integers,
        "rotation_deltas": no_integers,
        "rotation_trig_lut": no_floats,
        "xattention_threshold": no_floats,
        "xattention_block_size": np.int32(0),
        "xattention_stride": np.int32(0),
        "sinks": no_floats,
        "adaptive_rkv_start_size": np.int32(0),
        "adaptive_rkv_evictable_sizes": no_integers,
        "adaptive_rkv_diversity_block_set_indices": no_integers,
        "adaptive_rkv_diversity_block_set_indices_begins": no_integers,
        "token_type_ids": no_integers,
        "qq_bias": np.zeros(0, np.uint8),
        "qq_bias_begins": no_integers,
    }
    return [ops.constant(np.asarray(value), name=name) for name, value in values.items()]


def _compile(problem: Problem, heads: int, layers: int, precision: str, properties: dict[str, str]) -> Any:
    widths = {
        "q": heads * problem.key_dim,
        "k": problem.kv_heads * problem.key_dim,
        "v": problem.kv_heads * problem.value_dim,
    }
    tensors = [ops.parameter([-1, width], TYPES[precision], name=name) for name, width in widths.items()]
    tables = [ops.parameter([-1], ov.Type.i32, name=name) for name in TABLES]
    constants = _constants(problem)
    parameters, outputs = [*tensors, *tables], []
    for layer in range(layers):
        # The plugin gives these their type and shape, from the node's run-time information.
        caches = [
            ops.parameter([-1] * 4, ov.Type.dynamic, name=f"{kind}_cache.{layer}")
            for kind in ("key", "value")
        ]
        inputs = [*tensors, *caches, *tables, *constants]
        node = ov.op._PagedAttentionExtension([source.output(0) for source in inputs])
        for kind, dim in (("k", problem.key_dim), ("v", problem.value_dim)):
            node.set_rt_info(problem.kv_heads, f"num_{kind}_heads")
            node.set_rt_info(dim, f"{kind}_head_size")
        parameters += caches
        outputs.append(node.output(0))
    config = {"INFERENCE_NUM_THREADS": problem.threads, "INFERENCE_PRECISION_HINT": precision, **properties}
    return core.compile_model(ov.Model(outputs, parameters), "CPU", config)


def _tensor(values: Floats, precision: str) -> Any:
    rows = np.ascontiguousarray(values.reshape(len(values), -1))
    tensor = ov.Tensor(TYPES[precision], rows.shape)
    if precision == "bf16":
        bits = rows.view(np.uint32)
        tensor.data.view(np.uint16)[:] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    else:
        tensor.data[:] = rows
    return tensor


def _floats(tensor: Any) -> Floats:
    is_bf16 = tensor.element_type == ov.Type.bf16
    values = (
        (tensor.data.view(np.uint16).astype(np.uint32) << 16).view(np.float32) if is_bf16 else tensor.data
    )
    return np.array(values, np.float32)


def _feed(request: Any, precision: str, qkv: list[Floats], tables: list[ArrayLike]) -> None:
    for name, values in zip("qkv", qkv, strict=True):
        request.set_tensor(name, _tensor(values, precision))
    for name, table in zip(TABLES, tables, strict=True):
        request.set_tensor(name, ov.Tensor(np.array(table, np.int32).ravel()))


def _filled_caches(problem: Problem, paging: Paging, precision: str, properties: dict[str, str]) -> list[Any]:
    """Only attention writes the cache. To make that cheap, each block goes in as a sequence of its own."""
    # Few query heads, but enough that a token's output is as wide as a key: its scratch memory has that size.
    heads = problem.kv_heads * -(-problem.key_dim // problem.value_dim)
    model = _compile(problem, heads, 1, precision, properties)
    request = model.create_infer_request()
    caches = []
    for name in ("key_cache.0", "value_cache.0"):
        port = model.input(name)
        caches.append(ov.Tensor(port.element_type, [paging.blocks, *port.partial_shape.get_max_shape()[1:]]))
        caches[-1].data[:] = 0
        request.set_tensor(name, caches[-1])
    keys = np.unique([problem.context(sequence)[: problem.past] for sequence in range(problem.sequences)])
    if len(keys):
        blocks, starts = np.unique(paging.slots[keys] // BLOCK_SIZE, return_index=True)
        q = np.zeros((len(keys), heads, problem.key_dim), np.float32)
        bounds = np.append(starts, len(keys))
        tables: list[ArrayLike] = [np.zeros(len(blocks)), bounds, blocks, np.arange(len(blocks) + 1)]
        _feed(request, precision, [q, problem.k[keys], problem.v[keys]], tables)
        request.infer(share_outputs=True)
    return caches


def _runner(problem: Problem, setting: str, precision: str, properties: dict[str, str]) -> Runner:
    paging = Paging(problem, BLOCK_SIZE)
    filled = _filled_caches(problem, paging, precision, properties)
    copies = problem.layers(sum(cache.byte_size for cache in filled))
    layers = max(copies, LEAST_DECODE_LAYERS) if problem.rows == 1 else copies
    request = _compile(problem, problem.heads, layers, precision, properties).create_infer_request()
    for kind, cache in zip(("key", "value"), filled, strict=True):
        own = [ov.Tensor(cache.element_type, cache.shape) for _ in range(copies)]
        for copy in own:
            cache.copy_to(copy)
        for layer in range(layers):
            request.set_tensor(f"{kind}_cache.{layer}", own[layer % copies])

    new = np.concatenate([problem.context(sequence)[problem.past :] for sequence in range(problem.sequences)])
    bounds = np.arange(problem.sequences + 1)
    tables: list[ArrayLike] = [
        np.full(problem.sequences, paging.past),
        bounds * problem.tokens,
        paging.table,
        bounds * paging.table.shape[1],
    ]
    _feed(request, precision, [problem.q, problem.k[new], problem.v[new]], tables)

    def output() -> Floats:
        return _floats(request.get_output_tensor(0)).reshape(problem.rows, problem.heads, -1)

    return Runner(setting, lambda: request.infer(share_outputs=True), output, layers)


def runners(problem: Problem) -> Iterator[Runner]:
    if problem.softcap:
        raise UnsupportedError("no softcap")
    for setting in _settings(problem):
        try:
            yield _runner(problem, *setting)
        except RuntimeError as error:
            # Its int8 products need AMX or AVX-VNNI-INT8.
            if "sage_attn needs" not in str(error):
                raise
