"""What PyTorch and the peers that extend it have in common."""

from importlib import metadata

import torch
from problem import Floats, Problem, UnsupportedError

NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


def tensor(values: Floats, dtype: torch.dtype) -> torch.Tensor:
    """A contiguous copy in PyTorch's own memory, which is aligned."""
    return torch.from_numpy(values).to(dtype, memory_format=torch.contiguous_format, copy=True)


def floats(output: torch.Tensor, problem: Problem) -> Floats:
    """Leaves out the columns that V was padded with."""
    values: Floats = output.float().reshape(problem.rows, problem.heads, -1).numpy()
    return values[..., : problem.value_dim]


def require_bf16() -> None:
    if not torch.cpu._is_avx512_bf16_supported():
        raise UnsupportedError("its kernels need AVX512-BF16, which this CPU lacks")


def load_kernels(package: str, library: str) -> str:
    """Loads a package's kernels, and gives its version. Importing it would take its dependencies."""
    try:
        distribution = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        raise UnsupportedError(f"{package} is not installed; see bench/peers/install") from None
    torch.ops.load_library(str(distribution.locate_file(library)))
    return distribution.version
