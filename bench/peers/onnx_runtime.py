"""GroupQueryAttention, with the past and the present in one buffer: f32, or int8 in an 8-bit row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import helper
from problem import Floats, Problem, Runner, UnsupportedError

INPUTS = ["q", "k", "v", "past_k", "past_v", "last_position", "length"]
# Five inputs that are not used come between those and the scales.
SCALES = [*[""] * 5, "k_scale", "v_scale"]
OUTPUTS = {"out": "q", "present_k": "past_k", "present_v": "past_v"}  # with the input of the same type
Arrays = dict[str, NDArray[Any]]


def version() -> str:
    return str(onnxruntime.__version__)


def _session(problem: Problem, arrays: Arrays) -> Any:
    quantised = "k_scale" in arrays
    int8 = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}
    node = helper.make_node(
        "GroupQueryAttention",
        INPUTS + SCALES if quantised else INPUTS,
        list(OUTPUTS),
        domain="com.microsoft",
        num_heads=problem.heads,
        kv_num_heads=problem.kv_heads,
        local_window_size=problem.window or -1,
        softcap=float(problem.softcap),
        **(int8 if quantised else {}),
    )

    def declare(name: str, like: str) -> Any:
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[like].dtype), None)

    inputs = [declare(name, name) for name in arrays]
    outputs = [declare(name, like) for name, like in OUTPUTS.items()]
    model = helper.make_model(
        helper.make_graph([node], "attention", inputs, outputs),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = problem.threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def runners(problem: Problem) -> Iterator[Runner]:
    if problem.size not in ("16 bits", "8 bits"):
        raise UnsupportedError("timed only in f32 and int8")
    if problem.sparse or problem.sequences > 1:
        raise UnsupportedError("no selected or shared keys")
    value = onnxruntime.OrtValue.ortvalue_from_numpy
    # V must be as wide as K.
    v = np.pad(problem.v, [(0, 0), (0, 0), (0, problem.key_dim - problem.value_dim)])
    out = np.zeros((1, problem.tokens, problem.heads * problem.key_dim), np.float32)
    shared: Arrays = {
        "q": problem.q.reshape(1, problem.tokens, -1),
        "k": problem.k[problem.past :].reshape(1, problem.tokens, -1).copy(),
        "v": v[problem.past :].reshape(1, problem.tokens, -1).copy(),
        "last_position": np.array([problem.keys - 1], np.int32),
        "length": np.array(problem.keys, np.int32),
    }
    past: Arrays = {
        name: rows.transpose(1, 0, 2)[None].copy() for name, rows in (("past_k", problem.k), ("past_v", v))
    }
    if problem.quantised:
        for name in "kv":
            scale = shared[f"{name}_scale"] = np.abs(past[f"past_{name}"]).max(keepdims=True).ravel() / 127
            past[f"past_{name}"] = np.rint(past[f"past_{name}"] / scale).astype(np.int8)
    session = _session(problem, {**shared, **past})
    layers = []
    for _ in range(problem.layers(2 * past["past_v"].nbytes)):
        binding = session.io_binding()
        arrays = {**shared, **{name: array.copy() for name, array in past.items()}}
        values = {name: value(array) for name, array in {**arrays, "out": out}.items()}
        for name in arrays:
            binding.bind_ortvalue_input(name, values[name])
        for name in OUTPUTS:
            binding.bind_ortvalue_output(name, values[name.replace("present", "past")])
        layers.append((binding, arrays, values))

    def run() -> None:
        for binding, _, _ in layers:
            session.run_with_iobinding(binding)

    def output() -> Floats:
        return out.reshape(problem.tokens, problem.heads, -1)[..., : problem.value_dim]

    yield Runner("int8" if problem.quantised else "f32", run, output, len(layers))
