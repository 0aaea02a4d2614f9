"""Find out what each layer of a transformers model does with its cache, without the model's weights.

The model is built at full size on the meta device. Each projection is then replaced by one that gives
every token the same row, and two tokens are run through transformers' own forward pass. What reaches
the attention function, the mask builder and the cache describes the layer.
"""

import copy
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.pytorch_utils import Conv1D

Json = dict[str, Any]

# Far enough apart that the slow pairs of a RoPE turn too.
POSITIONS = (0, 1000)
# Beyond every window and chunk.
FAR_POSITION = 2**19 + 100
# Relative to a key's norm. bfloat16 costs about 0.005, and a wrong layout about 1.
ROPE_TOLERANCE = 0.02
FEED_FORWARD = ("mlp", "feed_forward", "block_sparse_moe", "shared_mlp", "experts", "router")
# These take the tokens of an image as an argument, and may let them see each other.
MEDIA_WRAPPERS = ("gemma3", "gemma4", "gemma4_unified")


@dataclass(frozen=True)
class Call:
    """One call of the attention function. Tensors are [1, heads, tokens, columns]."""

    module: Any
    q: Any
    k: Any
    v: Any
    mask: Any
    options: Json


def constant_rows(width: int, dtype: Any) -> Callable[..., Any]:
    row = torch.randn(width).to(dtype)
    return lambda inputs, *_, **__: row.expand(*inputs.shape[:-1], width).clone()


def is_recurrent(module: Any) -> bool:
    return any(isinstance(child, torch.nn.Conv1d) for child in module.children())


def skip_feed_forward(name: str, module: Any) -> None:
    """Passes the input on, in as many results as the module's caller unpacks."""
    kind = type(module).__name__
    results = 3 if name == "router" else 2 if kind in ("GptOssMLP", "Llama4TextMoe") else 1
    module.forward = lambda inputs, *_, **__: inputs if results == 1 else (inputs,) * results


def make_runnable(module: Any, dtype: Any) -> None:
    """Moves a module from the meta device to the CPU, leaving out everything large."""
    for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
        ones = torch.ones((), dtype=tensor.dtype).expand(tensor.shape)
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        setattr(module, name, torch.nn.Parameter(ones, requires_grad=False) if is_parameter else ones)
    if isinstance(module, torch.nn.Linear):
        module.forward = constant_rows(module.out_features, dtype)
    elif isinstance(module, Conv1D):
        module.forward = constant_rows(module.nf, dtype)
    for name, child in module.named_children():
        kind = type(child).__name__
        if kind.endswith("RotaryEmbedding") and "Vision" not in kind:
            setattr(module, name, type(child)(child.config))
        elif name in FEED_FORWARD or kind.endswith(("MLP", "MoE")):
            skip_feed_forward(name, child)
        else:
            make_runnable(child, dtype)


def build(config: Any, dtype: Any) -> Any:
    with torch.device("meta"):
        by_name = getattr(transformers, type(config).__name__.replace("Config", "Model"), None)
        make = by_name._from_config if by_name else transformers.AutoModel.from_config
        model = make(config, dtype=dtype, attn_implementation="eager").eval()
    make_runnable(model, dtype)
    return model


def measure_states(model: Any, cache: Any) -> dict[int, int]:
    """Bytes of recurrent state by layer, filled in as the model runs."""
    sizes: dict[int, int] = {}
    by_shapes: dict[str, int] = {}

    def measuring(module: Any) -> Callable[..., Any]:
        forward = module.forward
        shapes = str([tensor.shape for tensor in module.parameters()])

        def measure(hidden_states: Any, *args: Any, **kwargs: Any) -> Any:
            # A scan at full size is slow, so layers with equal parameter shapes share one.
            if shapes not in by_shapes:
                forward(hidden_states, *args, **kwargs)
                layer = cache.layers[module.layer_idx]
                arrays = [*layer.conv_states.values(), *layer.recurrent_states.values()]
                by_shapes[shapes] = sum(array.nbytes for array in arrays if array is not None)
            sizes[module.layer_idx] = by_shapes[shapes]
            return hidden_states

        return measure

    for module in filter(is_recurrent, model.modules()):
        module.forward = measuring(module)
    return sizes


@contextmanager
def attention_calls(model: Any) -> Iterator[dict[int, Call]]:
    """Collects the calls by layer. A mask gets a `rule`: whether a query position sees a key position."""
    calls: dict[int, Call] = {}
    make_mask = ALL_MASK_ATTENTION_FUNCTIONS["eager"]

    def attend(module: Any, q: Any, k: Any, v: Any, attention_mask: Any, **options: Any) -> tuple[Any, None]:
        calls[module.layer_idx] = Call(module, q, k, v, attention_mask, options)
        return q.new_zeros(1, q.shape[2], q.shape[1], v.shape[3]), None

    def make_mask_with_rule(**options: Any) -> Any:
        mask = make_mask(**options)
        if mask is not None:
            mask.rule = options["mask_function"]
        return mask

    with (
        patch.object(sys.modules[type(model).__module__], "eager_attention_forward", attend),
        patch.dict(ALL_MASK_ATTENTION_FUNCTIONS._global_mapping, eager=make_mask_with_rule),
        torch.no_grad(),
    ):
        yield calls


def describe_mask(mask: Any) -> Json:
    if mask is None or mask[0, 0, 0, 1] == 0:
        raise NotImplementedError("its tokens see ahead")
    # Gemma 4 passes its shared layers a slice of the mask.
    rule = getattr(mask if mask._base is None else mask._base, "rule", None)
    if rule is None:
        raise NotImplementedError("its layers compute masks of their own")
    zero = torch.tensor(0)

    def keys_seen(position: int) -> int:
        return int(rule(zero, zero, torch.tensor(position), torch.arange(position + 1)).sum())

    seen = keys_seen(FAR_POSITION)
    if seen == FAR_POSITION + 1:
        return {}
    if seen == keys_seen(FAR_POSITION + 1):
        return {"window": seen}
    # The last token of the chunk before sees all of that chunk.
    return {"attentionChunk": keys_seen(FAR_POSITION - seen)}


def rotated(key: Any, frequencies: Any, layout: str, offset: int) -> Any:
    pairs = torch.arange(len(frequencies))
    first = offset + (pairs if layout == "half" else 2 * pairs)
    second = first + (len(pairs) if layout == "half" else 1)
    angles = frequencies * (POSITIONS[1] - POSITIONS[0])
    result = key.clone()
    result[first] = key[first] * angles.cos() - key[second] * angles.sin()
    result[second] = key[second] * angles.cos() + key[first] * angles.sin()
    return result


def describe_rope(model: Any, keys: Any) -> Json:
    """The two tokens' keys were equal before RoPE, so it is the rotation that takes one to the other."""
    early, late = keys[0, 0].float()
    if torch.equal(early, late):
        return {}
    if any(getattr(module, "rope_type", None) == "longrope" for module in model.modules()):
        return {}
    tables = [table for name, table in model.named_buffers() if name.endswith("inv_freq")]
    candidates = [
        (table, layout, offset)
        for table, layout in itertools.product(tables, ("half", "interleaved"))
        if 2 * len(table) <= len(early)
        for offset in (0, len(early) - 2 * len(table))
    ]
    errors = [float((rotated(early, *candidate) - late).norm() / late.norm()) for candidate in candidates]
    if not min(errors) < ROPE_TOLERANCE:
        raise NotImplementedError("no RoPE explains its keys")
    table, layout, offset = candidates[errors.index(min(errors))]
    # Eight samples and the last reach every band of a scaled RoPE.
    sampled = sorted({*range(1, len(table), max(len(table) // 8, 1)), len(table) - 1})
    frequencies = {pair: float(f"{table[pair]:.7g}") for pair in sampled}
    return {"rope": {"layout": layout, "offset": offset, "pairs": len(table), "invFreq": frequencies}}


def describe_selection(module: Any) -> Json:
    indexer = module.indexer
    if indexer is None:
        return {"sparse": True}
    shape = {"heads": indexer.n_heads, "dim": indexer.head_dim, "topK": indexer.index_topk}
    return {"indexer": {"kind": "dsa", **shape}}


def describe_attention(model: Any, calls: dict[int, Call], index: int, stored: Any) -> Json:
    call = calls[index]
    k, v = call.k, call.v
    layer: Json = {}
    if hasattr(call.module, "kv_b_proj"):
        # MLA caches its latents in place of K, and its rotary columns in place of V.
        k, v = torch.cat(stored, dim=-1), stored[0]
        layer["valueInKey"] = True
    elif stored is None:
        layer["sharesKvWith"] = min(other for other in calls if calls[other].k.data_ptr() == k.data_ptr())
    layer |= {"queryHeads": call.q.shape[1], "kvHeads": k.shape[1], "keyDim": k.shape[3]}
    layer |= {"valueDim": v.shape[3], "scale": call.options["scaling"]}
    if call.options.get("softcap") is not None:
        layer["softcap"] = call.options["softcap"]
    if call.options.get("s_aux") is not None:
        layer["sinks"] = len(call.options["s_aux"])
    selects = call.options.get("indices") is not None
    layer |= describe_selection(call.module) if selects else describe_mask(call.mask)
    return layer | describe_rope(model, k)


def layers_that_see_ahead_in_media(config: Any, dtype: Any) -> list[int]:
    model = build(copy.deepcopy(config), dtype)
    accepted = inspect.signature(model.forward).parameters
    argument = "mm_token_type_ids" if "mm_token_type_ids" in accepted else "token_type_ids"
    ones = torch.ones(1, 2, dtype=torch.long)
    with attention_calls(model) as calls:
        model(input_ids=ones, attention_mask=ones, use_cache=False, **{argument: ones})
    return [index for index, call in calls.items() if call.mask[0, 0, 0, 1] == 0]


def describe_layers(config: Any) -> list[Json]:
    """The layers, in the form of `layersFromConfig`. Raises NotImplementedError if they have none."""
    torch.manual_seed(0)
    text = copy.deepcopy(config.get_text_config())
    dtype = config.dtype or text.dtype or torch.float32
    model = build(text, dtype)
    cache = transformers.DynamicCache(config=text)
    states = measure_states(model, cache)
    ones = torch.ones(1, 2, dtype=torch.long)
    with attention_calls(model) as calls, patch.object(cache, "update", wraps=cache.update) as update:
        model(input_ids=ones, attention_mask=ones, position_ids=torch.tensor([POSITIONS]), cache=cache)
    stored = {call.args[2]: call.args[:2] for call in update.call_args_list}

    # A layer that keeps nothing holds its index with one byte of state.
    layers = [
        describe_attention(model, calls, index, stored.get(index))
        if index in calls
        else {"stateBytes": states.get(index, 1)}
        for index in range(text.num_hidden_layers)
    ]
    if config.model_type in MEDIA_WRAPPERS:
        for index in layers_that_see_ahead_in_media(config, dtype):
            layers[index]["bidirectionalMedia"] = True
    return layers + [{"stateBytes": size} for index, size in states.items() if index in calls]
