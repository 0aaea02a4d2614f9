"""Record the attention layers of a pretrained model as a reference case.

Writes OUT.safetensors, with q, k, v (after RoPE) and the attention output (before the output
projection) of each layer, and OUT.json, which describes them. The model runs in float32 with eager
attention. Each layer is checked against float64 attention before anything is written.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_TEXT = ROOT / "test/fixtures/recording/text.txt"

# Float32 rounding costs about 1e-6; a mask or score transform that was missed costs over 1e-2.
TOLERANCE = 1e-4

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Layer:
    """One attention call. Tensors are [tokens, heads, columns]."""

    index: int
    q: Floats
    k: Floats
    v: Floats
    out: Floats
    scale: float
    window: int | None
    softcap: float | None
    sinks: Floats | None

    def describe(self) -> dict[str, float]:
        fields = {
            "index": self.index,
            "queryHeads": self.q.shape[1],
            "kvHeads": self.k.shape[1],
            "keyDim": self.k.shape[2],
            "valueDim": self.v.shape[2],
            "scale": self.scale,
            "window": self.window,
            "softcap": self.softcap,
            "sinks": None if self.sinks is None else True,
        }
        return {name: value for name, value in fields.items() if value is not None}

    def tensors(self) -> dict[str, Floats]:
        named = {"q": self.q, "k": self.k, "v": self.v, "out": self.out, "sinks": self.sinks}
        return {f"layer.{self.index}.{name}": data for name, data in named.items() if data is not None}


def reference_error(layer: Layer) -> float:
    """Relative L2 distance from the recorded output to float64 attention over the recorded inputs."""
    tokens, query_heads, _ = layer.q.shape
    group = query_heads // layer.k.shape[1]
    distance = np.subtract.outer(np.arange(tokens), np.arange(tokens))
    hidden = (distance < 0) | (distance >= (layer.window or tokens))
    q, k, v = (tensor.astype(np.float64) for tensor in (layer.q, layer.k, layer.v))

    exact = np.empty(layer.out.shape)
    for head in range(query_heads):
        logits = layer.scale * q[:, head] @ k[:, head // group].T
        if layer.softcap is not None:
            logits = layer.softcap * np.tanh(logits / layer.softcap)
        logits[hidden] = -np.inf
        peak = logits.max(axis=1, keepdims=True)
        weights = np.exp(logits - peak)
        total = weights.sum(axis=1, keepdims=True)
        if layer.sinks is not None:
            total += np.exp(layer.sinks[head] - peak)
        exact[:, head] = weights @ v[:, head // group] / total
    return float(np.linalg.norm(layer.out - exact) / np.linalg.norm(exact))


def to_numpy(tensor: torch.Tensor) -> Floats:
    return np.array(tensor.detach().numpy(), dtype=np.float32, order="C")


def record(model: torch.nn.Module, token_ids: list[int]) -> dict[int, Layer]:
    """Run the model, listening in on the eager attention function of its own module."""
    modeling = sys.modules[type(model).__module__]
    eager = getattr(modeling, "eager_attention_forward", None)
    if eager is None:
        sys.exit(f"{type(model).__name__} has no eager_attention_forward to record")
    layers: dict[int, Layer] = {}

    def listen(
        module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *rest: Any, **options: Any
    ) -> Any:
        result = eager(module, q, k, v, *rest, **options)
        sinks = options.get("s_aux")
        layers[module.layer_idx] = Layer(
            index=module.layer_idx,
            # Inputs arrive head-major, and the output token-major.
            q=to_numpy(q[0].transpose(0, 1)),
            k=to_numpy(k[0].transpose(0, 1)),
            v=to_numpy(v[0].transpose(0, 1)),
            out=to_numpy(result[0][0]),
            scale=options.get("scaling") or q.shape[-1] ** -0.5,
            window=options.get("sliding_window"),
            softcap=options.get("softcap"),
            sinks=None if sinks is None else to_numpy(sinks),
        )
        return result

    with patch.object(modeling, "eager_attention_forward", listen), torch.inference_mode():
        model(input_ids=torch.tensor([token_ids]), use_cache=False)
    return layers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="hub name or folder (default: %(default)s)")
    parser.add_argument("--text", type=Path, default=DEFAULT_TEXT, help="UTF-8 file (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=1024, help="tokens to record (default: %(default)s)")
    parser.add_argument("--layers", type=int, nargs="+", metavar="N", help="layers to keep (default: all)")
    parser.add_argument(
        "--out",
        type=Path,
        default=ROOT / "recordings/smollm2",
        help="output path, without an extension (default: %(default)s)",
    )
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error(f"--tokens must be at least 1, got {arguments.tokens}")
    if not arguments.text.is_file():
        parser.error(f"--text must be a file, got {arguments.text}")
    return arguments


def read_tokens(model_name: str, text: Path, count: int) -> list[int]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    token_ids: list[int] = tokenizer.encode(text.read_text(encoding="utf-8"))
    if len(token_ids) < count:
        sys.exit(f"--tokens must be at most the {len(token_ids)} tokens of {text}, got {count}")
    return token_ids[:count]


def select(recorded: dict[int, Layer], wanted: list[int] | None) -> list[Layer]:
    indices = sorted(set(wanted or recorded))
    if missing := [index for index in indices if index not in recorded]:
        sys.exit(f"--layers must be attention layers ({sorted(recorded)}), got {missing}")
    return [recorded[index] for index in indices]


def check(layers: list[Layer]) -> None:
    for layer in layers:
        error = reference_error(layer)
        print(f"layer {layer.index}: {error:.1e} from float64 attention")
        if not error <= TOLERANCE:
            sys.exit(f"layer {layer.index} does something that a reference case cannot describe")


def main() -> None:
    arguments = parse_arguments()
    token_ids = read_tokens(arguments.model, arguments.text, arguments.tokens)
    model = transformers.AutoModel.from_pretrained(
        arguments.model, dtype=torch.float32, attn_implementation="eager"
    )
    layers = select(record(model, token_ids), arguments.layers)
    check(layers)

    published, _ = transformers.PreTrainedConfig.get_config_dict(arguments.model)
    description = {
        "kind": "attention",
        "source": f"transformers {transformers.__version__} {type(model).__name__}, "
        f"{arguments.model}, on {arguments.text.name}",
        "tokens": len(token_ids),
        "layers": [layer.describe() for layer in layers],
        "config": json.loads(model.config.get_text_config().to_json_string()),
        "configAsPublished": {name: value for name, value in published.items() if not name.startswith("_")},
    }
    tensors = {name: data for layer in layers for name, data in layer.tensors().items()}
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, f"{arguments.out}.safetensors")
    Path(f"{arguments.out}.json").write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")
    print(f"wrote {arguments.out}.safetensors and {arguments.out}.json")


if __name__ == "__main__":
    main()
