"""GroupQueryAttention in f32, with the past and the present in one buffer."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper
from problem import Floats, Problem, Runner, UnsupportedError

FLOATS = ["q", "k", "v", "past_k", "past_v"]
LENGTHS = ["last_position", "length"]
OUTPUTS = ["out", "present_k", "present_v"]


def version() -> str:
    return str(onnxruntime.__version__)


def _session(problem: Problem) -> Any:
    node = helper.make_node(
        "GroupQueryAttention",
        FLOATS + LENGTHS,
        OUTPUTS,
        domain="com.microsoft",
        num_heads=problem.heads,
        kv_num_heads=problem.kv_heads,
        local_window_size=problem.window or -1,
        softcap=float(problem.softcap),
    )
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in FLOATS]
    inputs += [helper.make_tensor_value_info(name, TensorProto.INT32, None) for name in LENGTHS]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in OUTPUTS]
    model = helper.make_model(
        helper.make_graph([node], "attention", inputs, outputs),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = problem.threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def runners(problem: Problem) -> Iterator[Runner]:
    if problem.key_type != "f16" and problem.key_type != "f32":
        raise UnsupportedError("timed only beside f16 and f32")
    if problem.selected is not None or problem.sequences > 1:
        raise UnsupportedError("no selected or shared keys")
    session = _session(problem)
    value = onnxruntime.OrtValue.ortvalue_from_numpy
    # V must be as wide as K.
    v = np.pad(problem.v, [(0, 0), (0, 0), (0, problem.key_dim - problem.value_dim)])
    out = np.zeros((1, problem.tokens, problem.heads * problem.key_dim), np.float32)
    shared = {
        "q": problem.q.reshape(1, problem.tokens, -1),
        "k": problem.k[:, problem.past :].transpose(1, 0, 2).reshape(1, problem.tokens, -1).copy(),
        "v": v[:, problem.past :].transpose(1, 0, 2).reshape(1, problem.tokens, -1).copy(),
        "last_position": np.array([problem.keys - 1], np.int32),
        "length": np.array(problem.keys, np.int32),
    }
    layers = []
    for _ in range(problem.layers(2 * v.nbytes)):
        binding = session.io_binding()
        arrays = {**shared, "past_k": problem.k[None].copy(), "past_v": v[None].copy()}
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

    yield Runner("f32", run, output, len(layers))
