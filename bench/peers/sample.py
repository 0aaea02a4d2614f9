"""Writes a workload's random tensors, and some rows of its answer in float64, for all contenders to read."""

import json
import sys

import numpy as np
from numpy.typing import NDArray
from problem import Problem


def attend(problem: Problem, row: int) -> NDArray[np.float64]:
    keys = problem.visible(row)
    q = problem.q[row].reshape(problem.kv_heads, -1, problem.key_dim).astype(np.float64)
    logits = problem.scale * q @ problem.k[keys].astype(np.float64).transpose(1, 2, 0)
    if problem.softcap:
        logits = problem.softcap * np.tanh(logits / problem.softcap)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    answer: NDArray[np.float64] = weights @ problem.v[keys].astype(np.float64).transpose(1, 0, 2)
    return answer


def main() -> None:
    request = json.loads(sys.argv[1])
    problem = Problem(request)
    random = np.random.default_rng(1)
    sizes = {
        "q": problem.rows * problem.heads * problem.key_dim,
        "k": problem.keys * problem.kv_heads * problem.key_dim,
        "v": 0 if problem.value_in_key else problem.keys * problem.kv_heads * problem.value_dim,
    }
    for name, size in sizes.items():
        random.standard_normal(size, np.float32).tofile(problem.folder / name)
    if problem.sparse:
        keys, run = (request["workload"]["selected"][name] for name in ("keys", "run"))
        starts = np.sort(random.choice(problem.past // run, keys // run, replace=False)) * run
        (starts[:, None] + np.arange(run)).astype(np.int32).tofile(problem.folder / "selected")
    rows = sorted({0, problem.rows // 3, problem.rows - 1})
    np.array(rows, np.int32).tofile(problem.folder / "rows")
    np.array([attend(problem, row) for row in rows]).tofile(problem.folder / "expected")


if __name__ == "__main__":
    main()
