"""A workload as the peers get it: its tensors, and the float64 answer that each must match."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float32]
Size = Literal["16 bits", "bf16", "8 bits", "q4_0"]


class UnsupportedError(Exception):
    """The peer cannot run on this CPU, or cannot run this workload or size."""


@dataclass
class Runner:
    """One way for a peer to run a problem."""

    setting: str
    run: Callable[[], object]  # all layers once
    output: Callable[[], Floats]  # of the last run, [sequences * tokens, heads, value_dim]
    layers: int


class Problem:
    """K and V are [keys, kv_heads, dim]. A shared prefix comes once, then each sequence's own keys.

    The tensors are the files that sample.py has written to the request's folder.
    """

    def __init__(self, request: dict[str, Any]) -> None:
        workload = request["workload"]
        layer = workload["layer"]
        self._request = request
        self.folder = Path(request["folder"])
        self.heads: int = layer["queryHeads"]
        self.kv_heads: int = layer["kvHeads"]
        self.key_dim: int = layer["keyDim"]
        self.value_dim: int = layer["valueDim"]
        self.window: int | None = layer.get("window")
        self.softcap: float = layer.get("softcap", 0.0)
        self.value_in_key: bool = layer.get("valueInKey", False)
        self.sparse = "selected" in workload
        self.tokens: int = workload["tokens"]
        self.past: int = workload["past"]
        self.sequences: int = workload.get("shared", {}).get("sequences", 1)
        self.prefix: int = workload.get("shared", {}).get("prefix", 0)
        self.own_keys = self.past + self.tokens - self.prefix
        self.keys = self.prefix + self.own_keys * self.sequences
        self.rows = self.sequences * self.tokens
        self.scale = 1 / math.sqrt(self.key_dim)

    @property
    def size(self) -> Size:
        size: Size = self._request["size"]
        return size

    @property
    def quantised(self) -> bool:
        return self.size in ("8 bits", "q4_0")

    @property
    def threads(self) -> int:
        return int(self._request["threads"])

    def _read(self, name: str, dtype: DTypeLike, *shape: int) -> NDArray[Any]:
        return np.fromfile(self.folder / name, dtype).reshape(-1, *shape)

    @cached_property
    def q(self) -> Floats:
        return self._read("q", np.float32, self.heads, self.key_dim)

    @cached_property
    def k(self) -> Floats:
        return self._read("k", np.float32, self.kv_heads, self.key_dim)

    @cached_property
    def v(self) -> Floats:
        if self.value_in_key:
            return self.k[..., : self.value_dim]
        return self._read("v", np.float32, self.kv_heads, self.value_dim)

    @cached_property
    def selected(self) -> NDArray[np.int64] | None:
        return self._read("selected", np.int32).astype(np.int64) if self.sparse else None

    def layers(self, layer_bytes: int) -> int:
        """How many copies of K and V to rotate over."""
        return max(1, math.ceil(float(self._request["rotatedBytes"]) / layer_bytes))

    def context(self, sequence: int) -> NDArray[np.int64]:
        """Where each of a sequence's positions is in K and V."""
        positions = np.arange(self.past + self.tokens)
        return np.where(positions < self.prefix, positions, positions + sequence * self.own_keys)

    def visible(self, row: int) -> NDArray[np.int64]:
        if self.selected is not None:
            return self.selected
        sequence, token = divmod(row, self.tokens)
        end = self.past + token + 1
        return self.context(sequence)[max(0, end - (self.window or end)) : end]

    def mask(self) -> Floats:
        """[rows, keys], to add to the logits."""
        mask = np.full((self.rows, self.keys), -np.inf, np.float32)
        for row in range(self.rows):
            mask[row, self.visible(row)] = 0
        return mask

    def error_of(self, output: Floats) -> float:
        """The relative L2 error of the worst of the checked rows."""
        expected = self._read("expected", np.float64, self.heads, self.value_dim)
        differences = np.linalg.norm(output[self._read("rows", np.int32)] - expected, axis=(1, 2))
        return float(np.max(differences / np.linalg.norm(expected, axis=(1, 2))))
