"""Writes the tiny random-weight decoders in test/fixtures/onnx with onnxruntime-genai's model builder.

Usage: python scripts/export-test-models.py [--out FOLDER] [NAME ...]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

VOCABULARY = 128
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 512,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
WINDOWED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
# The builder takes any projection as wide as the vocabulary for the head, and these models have one of 128.
WIDER_VOCABULARY = {"vocab_size": 136}
GEMMA4 = {
    **WINDOWED,
    **WIDER_VOCABULARY,
    "global_head_dim": 32,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
}

# The builder reads Gemma 3's rotary settings where transformers 4 kept them.
RUN_BUILDER = """
import runpy, transformers
transformers.Gemma3TextConfig.rope_local_base_freq = 10000.0
runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
"""
GEMMA3_ROPE = {"rope_type": "default", "rope_theta": 1e6}


@dataclass
class Recipe:
    architecture: str
    config: dict[str, Any] = field(default_factory=dict)
    precision: str = "fp32"
    provider: str = "cpu"
    options: tuple[str, ...] = ()


RECIPES = {
    "llama": Recipe("LlamaForCausalLM"),
    # The builder writes GroupQueryAttention in half precision only for a GPU. The graph runs on the CPU too.
    "llama-f16": Recipe("LlamaForCausalLM", precision="fp16", provider="cuda"),
    "qwen3": Recipe("Qwen3ForCausalLM"),
    "gemma2": Recipe("Gemma2ForCausalLM", {**WINDOWED, "attn_logit_softcapping": 0.5}),
    "gemma3": Recipe(
        "Gemma3ForCausalLM",
        {**WINDOWED, "num_hidden_layers": 6, "layer_types": None, "rope_parameters": GEMMA3_ROPE},
    ),
    "gemma4": Recipe("Gemma4UnifiedForConditionalGeneration", GEMMA4),
    "gemma4-moe": Recipe(
        "Gemma4ForConditionalGeneration",
        {
            **GEMMA4,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
            "hidden_size_per_layer_input": 0,
        },
    ),
    "lfm2": Recipe(
        "Lfm2ForCausalLM",
        {"layer_types": ["conv", "full_attention"], "hidden_size": 64, "block_auto_adjust_ff_dim": False},
    ),
    "qwen35": Recipe(
        "Qwen3_5ForConditionalGeneration",
        {
            **WIDER_VOCABULARY,
            "num_hidden_layers": 3,
            "layer_types": ["linear_attention", "full_attention", "linear_attention"],
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 16,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 10000.0,
                "partial_rotary_factor": 0.5,
                "mrope_section": [2, 1, 1],
                "mrope_interleaved": True,
            },
        },
        options=("exclude_embeds=false",),
    ),
}


def save_checkpoint(recipe: Recipe, folder: Path) -> None:
    model_class = getattr(transformers, recipe.architecture)
    fields = {**SHAPE, **recipe.config}
    if "text_config" in model_class.config_class.sub_configs:
        fields = {"text_config": fields}
        if recipe.architecture.startswith("Qwen"):
            fields["vision_config"] = {"depth": 1, "hidden_size": 32, "num_heads": 2, "out_hidden_size": 32}
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**fields))
    # With the default weights attention is nearly uniform, and a wrong position would go unnoticed.
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.15 * torch.randn_like(weight))
    model.save_pretrained(folder)
    words = Tokenizer(WordLevel({str(token): token for token in range(VOCABULARY)}, unk_token="0"))
    words.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')


def export(recipe: Recipe, target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "built")
        save_checkpoint(recipe, source)
        builder = [sys.executable, "-c", RUN_BUILDER]
        paths = ["-i", str(source), "-o", str(built), "-c", str(Path(scratch, "cache"))]
        settings = ["-p", recipe.precision, "-e", recipe.provider, "--extra_options", "hf_token=false"]
        environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "0"}
        subprocess.run([*builder, *paths, *settings, *recipe.options], check=True, env=environment)
        target.mkdir(parents=True, exist_ok=True)
        for file in built.glob("model.onnx*"):
            shutil.copy(file, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "test/fixtures/onnx")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(RECIPES)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - RECIPES.keys():
        parser.error(f"no recipe for {', '.join(sorted(unknown))}")
    for name in arguments.names or RECIPES:
        export(RECIPES[name], arguments.out / name)


if __name__ == "__main__":
    main()
