"""A workload as the peers get it: random tensors, and the float64 answer that each must match."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class UnsupportedError(Exception):
    """The peer cannot run this workload or type."""


@dataclass
class Runner:
    """One way for a peer to run a problem."""

    note: str
    run: Callable[[], object]  # all layers once
    output: Callable[[], Floats]  # of the last run, [sequences * tokens, heads, value_dim]
    layers: int


class Problem:
    """K and V are [kv_heads, keys, dim]. A shared prefix comes once, then each sequence's own keys."""

    def __init__(self, request: dict[str, Any]) -> None:
        workload = request["workload"]
        layer = workload["layer"]
        self.threads: int = request["threads"]
        self.key_type: str = request["keyType"]
        self.value_type: str = request["valueType"]
        self.heads: int = layer["queryHeads"]
        self.kv_heads: int = layer["kvHeads"]
        self.key_dim: int = layer["keyDim"]
        self.value_dim: int = layer["valueDim"]
        self.window: int | None = layer.get("window")
        self.softcap: float = layer.get("softcap", 0.0)
        self.value_in_key: bool = layer.get("valueInKey", False)
        self.tokens: int = workload["tokens"]
        self.past: int = workload["past"]
        self.sequences: int = workload.get("shared", {}).get("sequences", 1)
        self.prefix: int = workload.get("shared", {}).get("prefix", 0)
        self.keys = self.prefix + (self.past + self.tokens - self.prefix) * self.sequences
        self.rows = self.sequences * self.tokens
        self.scale = 1 / math.sqrt(self.key_dim)
        self._rotated_bytes: float = request["rotatedBytes"]

        random = np.random.default_rng(1)
        self.q = random.standard_normal((self.rows, self.heads, self.key_dim), np.float32)
        self.k = random.standard_normal((self.kv_heads, self.keys, self.key_dim), np.float32)
        self.v = random.standard_normal((self.kv_heads, self.keys, self.value_dim), np.float32)
        if self.value_in_key:
            self.v = self.k[..., : self.value_dim]
        self.selected: NDArray[np.int64] | None = None
        if "selected" in workload:
            keys, run = workload["selected"]["keys"], workload["selected"]["run"]
            starts = np.sort(random.choice(self.past // run, keys // run, replace=False)) * run
            self.selected = (starts[:, None] + np.arange(run)).ravel()

    def layers(self, layer_bytes: int) -> int:
        """How many copies of K and V to rotate over."""
        return max(1, math.ceil(self._rotated_bytes / layer_bytes))

    def visible(self, row: int) -> NDArray[np.int64]:
        if self.selected is not None:
            return self.selected
        sequence, token = divmod(row, self.tokens)
        end = self.past + token + 1
        positions = np.arange(max(0, end - (self.window or end)), end)
        own = self.past + self.tokens - self.prefix
        return np.where(positions < self.prefix, positions, positions + sequence * own)

    def mask(self) -> Floats:
        """[rows, keys], to add to the logits."""
        mask = np.full((self.rows, self.keys), -np.inf, np.float32)
        for row in range(self.rows):
            mask[row, self.visible(row)] = 0
        return mask

    def error_of(self, output: Floats) -> float:
        """Relative L2 error over some rows."""
        rows = sorted({0, self.rows // 3, self.rows - 1})
        expected = []
        for row in rows:
            keys = self.visible(row)
            q = self.q[row].reshape(self.kv_heads, -1, self.key_dim).astype(np.float64)
            logits = self.scale * q @ self.k[:, keys].transpose(0, 2, 1)
            if self.softcap:
                logits = self.softcap * np.tanh(logits / self.softcap)
            weights = np.exp(logits - logits.max(-1, keepdims=True))
            expected.append(
                (weights / weights.sum(-1, keepdims=True) @ self.v[:, keys]).reshape(self.heads, -1)
            )
        differences = np.linalg.norm(output[rows] - expected, axis=(1, 2))
        return float(np.max(differences / np.linalg.norm(expected, axis=(1, 2))))
